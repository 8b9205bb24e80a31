package diagnose_test

import (
	"cmp"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

// asNode returns the database as a login with a node's rights and no others.
func asNode(db *pgtest.DB) *pgtest.DB { return db.As(db.NewRole("bridge", "in role pgcast_bridge")) }

// doctor is patient, unless the test expects a wait to run out and has set one.
func doctor(t *testing.T, installation diagnose.Installation) diagnose.Report {
	installation.Wait = cmp.Or(installation.Wait, pgtest.Patience)
	return diagnose.Doctor(t.Context(), installation)
}

// problems returns the warnings and failures, which must all have a fix. It leaves out
// that the databases share their logins, which is so on the server that tests share.
func problems(t *testing.T, report diagnose.Report) (found []diagnose.Finding) {
	t.Helper()
	for _, finding := range report.Findings {
		if finding.Level != diagnose.OK && finding.Code != "shared_roles" {
			require.NotEmpty(t, finding.Fix, finding.Summary)
			found = append(found, finding)
		}
	}
	return found
}

// problem returns a report's only problem, after checking its code and level and that it says something.
func problem(t *testing.T, report diagnose.Report, code string, level diagnose.Level, says string) diagnose.Finding {
	t.Helper()
	found := problems(t, report)
	require.Len(t, found, 1, "%+v", report)
	require.Equal(t, code, found[0].Code, found[0].Summary)
	require.Equal(t, level, found[0].Level, found[0].Summary)
	require.Contains(t, found[0].Summary+"\n"+found[0].Fix, says)
	require.Equal(t, level != diagnose.Failure, report.OK)
	return found[0]
}

// follow runs the SQL of a fix: from its first colon that a statement follows, to its last semicolon.
func follow(t *testing.T, db *pgtest.DB, finding diagnose.Finding) {
	t.Helper()
	statements := regexp.MustCompile(`: ((?:create|grant|revoke|update|alter|select) .*;)`).FindStringSubmatch(finding.Fix)
	require.NotNil(t, statements, finding.Fix)
	db.Exec(statements[1])
}
