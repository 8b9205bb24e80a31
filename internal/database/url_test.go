package database

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConnectionStringsAreReadAsTheyWereMeant(t *testing.T) {
	for text, password := range map[string]string{
		"postgres://ann:hunter2@db.test/shop":                     "hunter2",
		"POSTGRESQL://ann:hunter2@db.test/shop":                   "hunter2",
		"postgresql+asyncpg://ann:hunter2@db.test/shop":           "hunter2",
		"jdbc:postgresql://db.test/shop?user=ann&password=hunt@r": "hunt@r",
		"postgres://db.test?dbname=shop&user=ann&password=hunt@r": "hunt@r",
		"postgres://ann:hunt@r@db.test/shop":                      "hunt@r",
		"postgres://ann:hunt?r#@db.test/shop?sslmode=disable":     "hunt?r#",
		"postgres://ann:hunt%2Fr@db.test/shop":                    "hunt/r",
		`host=db.test user = ann password='a \' b' dbname=shop`:   "a ' b",
		"password=a://b;c host=db.test user=ann dbname=shop":      "a://b;c",
	} {
		config, err := ParseURL("DATABASE_URL", text)
		require.NoError(t, err, text)
		conn := config.ConnConfig
		require.Equal(t, []string{"db.test", "ann", password, "shop"}, []string{conn.Host, conn.User, conn.Password, conn.Database}, text)
	}
}

func TestAStringThatWouldBeMisreadIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, text := range []string{
		`"postgres://ann:hunter2@db.test/shop?sslmode=require`,
		"mysql://ann:hunter2@db.test/shop?ssl=true",
		"postgres:/ann:hunter2@db.test/shop?sslmode=require",
		"ann:hunter2@db.test/shop?sslmode=require",
		"database_url=postgres://ann:hunter2@db.test/shop",
		"dbname=postgres://ann:hunter2@db.test/shop",
		"postgres://ann:12/hunter2@db.test/shop",
		"postgres://ann:12?a=hunter2@db.test/shop",
		"postgres://db.test/shop\nPGCAST_JWT_SECRET=hunter2",
		"postgres://db.test/shop&password=hunter2",
		"Host=db.test;Username=ann;Password=hunter2",
		"host=db.test;password=hunter2",
		"host=db.test, password=my hunter2",
	} {
		_, err := ParseURL("DATABASE_URL", text)
		require.ErrorContains(t, err, "DATABASE_URL is not a valid connection string", text)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
