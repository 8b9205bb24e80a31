package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestExplainAndDoctorFindDev(t *testing.T) {
	t.Parallel()
	db, folder := pgtest.Empty(t), devFolder(t)
	dev := apptest.Start(t, apptest.Command(t, folder, "dev", "--addr", "127.0.0.1:0", "--database-url", db.URL))
	succeed(t, folder, "exec", dev.AwaitOutput(` exec "(.*)"\n`))
	require.Regexp(t, `ok +round_trip`, succeed(t, folder, "doctor", "--wait", pgtest.Patience.String()))

	refused := apptest.Run(t, folder, "explain", "hello")
	require.Equal(t, 1, refused.Code)
	require.Regexp(t, `FAIL +no_policy .*role anon.*\n +Fix: `, refused.Stdout)
	require.Empty(t, refused.Stderr)
	require.Contains(t, apptest.Run(t, folder, "explain", "hello", "--public").Stdout, "public_private_mismatch")

	token := succeed(t, folder, "token", "--sub", "ann\x1b[2J", "--claims", `{"pgcast": {"read": ["hello"]}}`)
	allowed := apptest.RunWithInput(t, "Bearer "+token, folder, "explain", "hello", "--token", "-")
	require.Zero(t, allowed.Code, allowed)
	require.NotContains(t, allowed.Stdout, "\x1b")
	require.Equal(t, 1, apptest.Run(t, folder, "explain", "hello", "--token", token, "--write").Code)
}

func TestDoctorReportsAsJSON(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	node := apptest.Serve(t, db)
	doctor := func(code int, args ...string) (report diagnose.Report) {
		result := apptest.Run(t, append([]string{"DATABASE_URL=" + db.URL, "PGCAST_JWT_SECRET=" + apptest.JWTSecret,
			"PGCAST_ADDR=" + node.Addr, "doctor", "--json", "--wait", pgtest.Patience.String()}, args...)...)
		require.Equal(t, code, result.Code, result)
		require.NoError(t, json.Unmarshal([]byte(result.Stdout), &report))
		require.Equal(t, code == 0, report.OK)
		return report
	}
	all := doctor(0).Findings
	for _, finding := range all {
		if finding.Code != "shared_roles" { // Tests share their server's logins.
			require.Equal(t, diagnose.OK, finding.Level, finding)
		}
	}
	doctor(1, "--secret-key", "sb_secret_wrong")
	node.Stop()
	require.Len(t, doctor(0, "--no-round-trip").Findings, len(all)-1)
}

func TestVersion(t *testing.T) {
	t.Parallel()
	require.Regexp(t, `^pgcast \S+ \(schema version \d+, go`, succeed(t, "--version"))
	require.Contains(t, succeed(t, "PGCAST_VERSION=true", "sql"), "create schema")
}
