package main

// findingsHelp is the contract for programs that read a report. Indented lines are printed as they are.
const findingsHelp = `The exit status is 1 if a finding is a failure, and otherwise 0. With --json the output is
{"ok", "findings": [{"code", "level", "summary", "fix"}]}, where level is ok, warning or failure.
`

// Help is shown by --help.
func (*explainCommand) Help() string {
	return `The verdict comes from the same checks that a node makes. To name the cause, each policy's condition is then
run alone, and everything is rolled back. A policy that cannot be run alone is listed as a suspect.
This does not cover postgres_changes, whose errors name their own cause.

` + findingsHelp + `The codes of the causes are:

  bad_token                The token or key is refused.
  role_unavailable         Its role does not exist, or a node may not become it.
  no_policy                No policy, channel rule or claim grants the right.
  policy_false             A policy applies, and is false.
  policy_error             A policy raises an error.
  policy_interrupted       A policy took over 2 seconds, or was cancelled.
  missing_grant            The role lacks a grant that the check needs.
  restrictive_policy       A restrictive policy overrides the others.
  channel_disabled         The topic's row of realtime.channels is disabled.
  private_only             The topic is public, and public topics are refused.
  public_private_mismatch  The newest message went to the other topic of that name.
  paused                   realtime.pause() has stopped all sending.
  similar_topic            Recent messages went to a topic with a similar name.
  no_messages              The topic has no stored message.`
}

// Help is shown by --help.
func (*doctorCommand) Help() string {
	return `A node's environment and rights are enough. For the round trip, doctor subscribes at --addr and stores one message
on a private topic with a random name, which no webhook gets. Before the first node runs, add --no-round-trip.

` + findingsHelp + `The codes of the checks are:

  connection    Postgres can be reached, and accepts the login.
  primary       It is no standby, and not read-only.
  pooler        Whether the URL leads to a pooler.
  schema        A node would accept the installed schema.
  grants        The roles exist, and have the right privileges.
  sandbox       Policies run confined to the client's role.
  definers      Your security definer functions that use pgcast are safe.
  shared_roles  No login reaches the messages of several databases.
  leftovers     Nothing of yours uses an earlier version's internal functions.
  wake          Nodes are woken by NOTIFY where they can be.
  round_trip    A committed message comes through a node.
  sending       Nothing is paused, and no watch or captured table has a problem.
  live_tables   Each live watch has an index on its topic's columns.
  partitions    Upkeep adds and removes days on time.
  webhooks      No webhook is stopped, failing or behind.
  notify_queue  No session listens without reading.
  slots         No replication slot of another system is abandoned or far behind.`
}
