-- What psql shows for the documented functions and views: their corner cases, which the manual leaves out.
-- Tables have none, since a comment would take a lock that vacuum and upkeep compete for.

comment on function realtime.send(jsonb, text, text, boolean) is
$$Sends a JSON message when the transaction commits. It opens no subtransaction, so any error, such as one that a policy raises, fails the statement.
A send leaves the session's settings and lastval() as they were, with two exceptions:
- Where lastval() would have failed because the session had used no sequence, it gives 0.
- Where the send ran as a role that may not read the last sequence used, lastval() fails for lack of privilege, or gives a superuser or a member
  of pg_read_all_data a number below -9e18. Grant that role USAGE on the sequence, or use RETURNING. For a watch, that role is the table's owner.$$;

comment on function realtime.publish(text, text, jsonb) is
$$Sends a private message and returns its id, or NULL with a warning if an argument is NULL.
It fails unless an enabled row of realtime.channels matches, so use send() in a trigger whose write must always succeed.
That row's max_payload_bytes applies only to clients.$$;

comment on function realtime.topic() is
$$The topic that a policy is being checked for.
While the setting realtime.topic names a topic, a role under row-level security can read and insert only that topic's messages.$$;

comment on function realtime.claims() is
$$The claims of the client's token. The claim "role" always holds the database role.
The claim "pgcast" grants topics only in a node's checks, since any other session could set it for itself.$$;

comment on function realtime.forget(text) is
$$Erases the stored payloads of the private and the public topic of that name at commit, and returns how many messages that was.
- Each row keeps its topic, event, id and time, and a client's subject is emptied. Webhooks' dead letters and logged answers are erased too.
- What a node has already read may still reach a subscriber or an endpoint. A subscriber that was still due a message gets the erased payload.
- The commit reads all dead letters and the pending deliveries of the topic's webhooks, which wait meanwhile. In a repeatable read or
  serializable transaction, the next upkeep erases those copies instead, within about a minute.
- Rows captured for postgres_changes belong to no topic, and only expire. Old values stay in backups, in the WAL, and on disk until vacuum.$$;

comment on function realtime.upkeep(boolean) is
$$Does one step of making and removing partitions and describes it, or returns NULL if there is none.
A step waits at most 30 ms for a lock, and so do the sends behind it. Once it has been blocked for ten minutes, a node warns and tries for half a second.
If today has no partition and the default one is over 64 MB, adding a day would hold up sends, so upkeep only warns. At a quiet moment,
repeat it with force => true, which also waits half a second for its locks and does not wait for standbys.$$;

comment on function realtime.watch(regclass, text, text[], text[], text, boolean, boolean, text, boolean) is
$$Sends a message for each changed row of a plain, partitioned or inherited table. It waits for writers only if it must add or change a trigger.

Topics. Two columns need a separator that does not start with a digit, A to F or %. A number, uuid, date or boolean stands only for text
of its kind, so project:{id} does not fit project:7:chat. Any other type stands for any text, so user:{name} also fits user:ada:open.

Condition. A row for which it raises an error is not sent, and the writer gets a warning. If it calls a function that has no search_path of its own,
or has both a function and an operator that are not built in, it runs on the path that watch() was called with. That is refused if other roles may
create functions in a schema of the path, as every role may in the schema public of a database made before Postgres 15.

Values. A timestamp without a zone has none in JSON. A value whose type belongs to a role without the rights of the table's owner is sent as text,
since that role's cast to json must not run; extensions' types are trusted. A virtual generated column is NULL, and no option may name one.
A change over 3 MB keeps its key and its columns of up to 8 KiB, 100 KiB in all.

Order. The watch fires after your own triggers. Where a nested statement's change is sent first, the row's final value is sent once more, which needs
a primary key or a unique index. If the trigger cannot read that value, the writer gets a warning and subscribers reload: so it is when the table has
a new owner, when forced row-level security hides the row, and when a serializable transaction that has changed over about 50 rows removes a key.
A row that moves between partitions is a DELETE and an INSERT.

Rights. The trigger function is made in the table's schema and runs as the table's owner. A message that a policy on realtime.messages denies fails the write,
unless the write is replicated: then replication goes on, and subscribers reload.

Live tables need all three operations, a primary key that is sent, not deferrable and not jsonb, no inheritance children, and no forced row-level security that binds
the table's owner. Rows are read as that role, so the owner of schema realtime needs its rights, and it needs TEMPORARY unless it has that owner's rights too.$$;

comment on view realtime.watches is
$$Each watch. "problem" says what stops its messages or loads, "notice" what is amiss but harmless, and "fix" is the call that makes it again.
When its table is altered:
- A rename or a new type is followed, and the topic's fixed text stays, but writes cost about four times as much until the trigger function is
  made again. After ENABLE TRIGGER, the triggers do not fire for replicated writes. A node mends both within a minute, if the owner of schema
  realtime has the rights of the table's owner and the table has not changed hands. Otherwise run the fix.
- A dump of the structure alone knows columns by the names that watch() was given, so call it again after a rename.
- A listed column that is dropped is left out, even if another takes its name. If the topic or the condition used it, nothing is sent.
- A table that is dropped or replaced is a problem until you call watch() for the new one, or unwatch() with the name as a string.
- A new inheritance child is missed until you call watch() again. Its rows are sent with the parent's columns.
- Postgres refuses to attach it to a parent that has a watch of the same name. First call unwatch(), and likewise disable_changes().
- After a change of owner, the trigger function keeps its old one.$$;

comment on function realtime.pause(regclass) is
$$Discards what a table's watches and postgres_changes would send, or with no argument all that any table or sending function would. It locks none of your tables.
Clients' broadcasts and direct inserts into realtime.messages go on. Subscribers reload when the pause ends, and again once the last
transaction that wrote during it has ended.$$;

comment on function realtime.enable_changes(regclass) is
$$Makes the triggers for postgres_changes at once, with or without the publication. It takes the same rights as watch().
Nodes do the same for the publication's tables at a subscription and every 10 seconds, and each attempt makes writers wait for at most 100 ms.
- Captured rows are kept for the retention of messages, but no replay, webhook or policy on realtime.messages reaches them.
- A table is refused if its policies use a virtual generated column, or the whole row of a table that has one.
- Policies run as the subscriber's role, inside a temporary function. In a database that denies TEMPORARY, only tables whose owner is a member
  of pgcast_bridge can have policies or filters checked.
- A policy that uses a schema which is closed to the subscriber, or an operator that is not on the node's search_path, is parsed as the table's owner,
  whose rights the owner of schema realtime must have. That writes to the catalog for each batch, which a grant of USAGE or a longer path avoids.
- Under a policy that looks things up, a deleted row that the policy now hides makes a subscriber reload if a foreign key that the policy uses refers
  to a row that is gone, if the policy looks the row up by a unique key or by columns with no foreign key, or if the row holds the subscriber's subject.$$;

comment on function realtime.add_webhook(text, text, text[], jsonb, integer, boolean, boolean, boolean, text, text) is
$$Adds a webhook and returns its secret. For a channel and URL that exist, it resets the options that are left out, except the description and the
retries, and a different secret starts a rotation. Changes take effect within about a second.
- Headers must be ASCII. Webhook-*, X-Realtime-* and those that frame a request are refused.
- For ordering, the private and the public topic of one name count as one.
- JSON that would print to over 3 MB is sent as {"error":"payload_too_large"}.
- Jitter adds up to a fifth to the pause before a retry.$$;

comment on function realtime.update_webhook(bigint, text, text[], jsonb, integer, boolean, boolean, boolean, text) is
$$Changes the options that are given. events, ordered and client_messages apply to new messages, and the others to waiting ones too.$$;

comment on function realtime.set_webhook_retries(bigint, interval[]) is
$$Sets up to 100 pauses of up to 7 days each, from each delivery's next failure. An empty array means no retries, and NULL those of PGCAST_WEBHOOK_RETRIES.$$;

comment on function realtime.redeliver(uuid, bigint, timestamptz) is
$$Queues again the dead letters that meet every condition given, and returns how many. "since" is compared with failed_at.
They get all their retries again, and keep their order among themselves, but not with newer messages.$$;

comment on function realtime.release_webhook_hold() is
$$Lets the nodes that hold their webhooks send them, or if none is running, the next one to start.
A node's keys count as the same if its JWT secret, both API keys, issuer, key set URL and audiences all are. Its address is the host and port of
DATABASE_URL, the database's name and the cluster's system identifier. Keys and addresses that other nodes have replaced are forgotten after an hour.$$;

comment on view realtime.webhook_stats is
$$Each webhook's state (active, paused or disabled), queue and counters. An active one whose next_due_at falls ever further behind is not keeping up.
While a dump or another long transaction holds an old snapshot, each batch of deliveries costs a little more than the last, most of all with over 32 webhooks.$$;

comment on view realtime.webhook_log is
$$Each attempt, indexed by message_id and attempted_at. Its outcome is delivered, retry, dead or gone.
"response" has the first 1,024 bytes of the body. A response is cut off after 64 KiB more, and headers of over 64 KiB fail the attempt.$$;

comment on view realtime.node_status is
$$Each node that is running. Its rates and percentiles cover the last five heartbeats, which come every second, or every 30 from a lone idle node.
Latency includes the rest of the sender's transaction and any difference between the two clocks, but not the socket or the network.$$;

comment on column realtime.status.nodes is 'Nodes with a recent heartbeat.';
comment on column realtime.status.sockets is 'Their open connections.';
comment on column realtime.status.lag is 'The longest that committed messages may have waited for a node to read them. NULL with no node.';
comment on column realtime.status.paused is 'Whether realtime.pause() has stopped all sending.';
comment on column realtime.status.retention is 'How long messages are kept.';
comment on column realtime.status.oldest_message_at is 'The time of the oldest stored message.';
comment on column realtime.status.newest_message_at is 'The time of the newest stored message.';
comment on column realtime.status.expired_until is 'The time of the newest row that has expired and been removed.';
comment on column realtime.status.partitions is 'The number of partitions of messages and row changes.';
comment on column realtime.status.stored_bytes is 'Their size, with indexes.';
comment on column realtime.status.partitions_ahead is 'Whether a day to come has its partition, or a logical replica rules new ones out.';
comment on column realtime.status.retention_overdue is 'Whether rows have outstayed their retention by 25 hours, or upkeep has been blocked for an hour.';
comment on column realtime.status.webhook_pending is 'Deliveries still to be made, those of paused webhooks included.';
comment on column realtime.status.webhook_overdue is 'How long the most overdue delivery of an active webhook has been due.';
comment on column realtime.status.webhook_enqueue_lag is 'The age of the oldest message that has not been compared with the webhooks.';
comment on column realtime.status.webhook_dead_letters is 'Deliveries that ran out of retries, counted up to 100,000.';
comment on column realtime.status.webhook_expired is 'Deliveries and dead letters of existing webhooks that reached webhook_retention, and are gone.';
comment on column realtime.status.webhooks_disabled is 'Webhooks that an answer of 410 has stopped.';
comment on column realtime.status.webhooks_held is 'Whether a node sends no webhooks because the database looks like a copy.';
comment on column realtime.status.notify_queue_usage is 'How full the NOTIFY queue is, from 0 to 1. From a quarter, nodes poll and sends stop notifying, unless notify is always.';
