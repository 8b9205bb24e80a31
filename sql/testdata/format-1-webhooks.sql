-- Rows that a node of format 1 left, as pg_dump wrote them. Of five messages, the first was delivered, the second
-- is a dead letter, the next two are pending for the paused webhook, and the last was sent after the node had stopped.
DELETE FROM realtime.webhook_enqueuer;
INSERT INTO realtime.messages (topic, extension, payload, event, private, updated_at, inserted_at, id, binary_payload, sender, origin, expires_at, direct, xid, seq) VALUES
	('hooks', 'broadcast', '{"n": 1, "id": "5e3dc8d3-1281-4875-9f42-7c10d85e4279"}', 'e', true, '2027-01-02 16:49:12.692015+00', '2027-01-02 16:49:12.692952+00', '5e3dc8d3-1281-4875-9f42-7c10d85e4279', NULL, NULL, NULL, NULL, false, 781, 2),
	('hooks', 'broadcast', '{"n": 2, "id": "0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb"}', 'e', true, '2027-01-02 16:49:14.716317+00', '2027-01-02 16:49:14.718537+00', '0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb', NULL, NULL, NULL, NULL, false, 790, 3),
	('hooks', 'broadcast', '{"n": 3, "id": "4f9ddd72-33bd-4edc-b305-90802ce0fb69"}', 'e', true, '2027-01-02 16:49:17.741069+00', '2027-01-02 16:49:17.743257+00', '4f9ddd72-33bd-4edc-b305-90802ce0fb69', NULL, NULL, NULL, NULL, false, 810, 4),
	('hooks', 'broadcast', '{"n": 4, "id": "26360f29-b6fc-489b-bbd0-307aaab020b3"}', 'e', true, '2027-01-02 16:49:17.743645+00', '2027-01-02 16:49:17.743737+00', '26360f29-b6fc-489b-bbd0-307aaab020b3', NULL, NULL, NULL, NULL, false, 811, 5),
	('hooks', 'broadcast', '{"n": 5, "id": "620211fd-5806-4957-8bd5-08c087622594"}', 'e', true, '2027-01-02 16:49:19.768268+00', '2027-01-02 16:49:19.770853+00', '620211fd-5806-4957-8bd5-08c087622594', NULL, NULL, NULL, NULL, false, 819, 6);
UPDATE realtime.settings SET cursor_key = '\x8c1aeb5dcf4549a7bce43e4a8115e8cfc3ff8b002446442cb19b985044593d37';
INSERT INTO realtime.webhook_attempts (webhook_id, attempted_at, message_id, attempt, status, duration_ms, outcome, topic, event, error, response) VALUES
	(1, '2027-01-02 16:49:12.701953+00', '5e3dc8d3-1281-4875-9f42-7c10d85e4279', 1, 200, 1.152, 'delivered', 'hooks', 'e', NULL, NULL),
	(1, '2027-01-02 16:49:14.732272+00', '0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb', 1, 500, 1.105, 'retry', 'hooks', 'e', NULL, NULL),
	(1, '2027-01-02 16:49:14.766938+00', '0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb', 2, 500, 1.089, 'retry', 'hooks', 'e', NULL, NULL),
	(1, '2027-01-02 16:49:14.798814+00', '0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb', 3, 500, 1.275, 'retry', 'hooks', 'e', NULL, NULL),
	(1, '2027-01-02 16:49:14.833026+00', '0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb', 4, 500, 1.131, 'dead', 'hooks', 'e', NULL, NULL);
INSERT INTO realtime.webhook_deliveries (webhook_id, lane, id, due_at, queued_at, sent_at, message_id, attempts, private, topic, event, sender, payload, binary_payload) VALUES
	(1, -5459922541661589058, 3, '2027-01-02 16:49:17.745068+00', '2027-01-02 16:49:17.745068+00', '2027-01-02 16:49:17.743257+00', '4f9ddd72-33bd-4edc-b305-90802ce0fb69', 0, true, 'hooks', 'e', NULL, '{"n": 3, "id": "4f9ddd72-33bd-4edc-b305-90802ce0fb69"}', NULL),
	(1, -5459922541661589058, 4, NULL, '2027-01-02 16:49:17.745068+00', '2027-01-02 16:49:17.743737+00', '26360f29-b6fc-489b-bbd0-307aaab020b3', 0, true, 'hooks', 'e', NULL, '{"n": 4, "id": "26360f29-b6fc-489b-bbd0-307aaab020b3"}', NULL);
INSERT INTO realtime.webhook_enqueuer (only_row, holder, held_until, version, rows_read, window_end, window_start, last_seq, last_xid, last_at, mark_seq, mark_at, mark_floor, mark_oldest_xid, switched_off) VALUES
	(true, NULL, '1970-01-01 00:00:00+00', 3, 4, 'Agry2YqZoYayBgAAAAn_MOqein08', NULL, NULL, NULL, NULL, 5, '2027-01-02 16:49:17.743737+00', 0, 9223372036854775807, false);
INSERT INTO realtime.webhook_failures (webhook_id, id, failed_at, sent_at, message_id, attempts, status, error, private, topic, event, sender, payload, binary_payload) VALUES
	(1, 2, '2027-01-02 16:49:14.837482+00', '2027-01-02 16:49:14.718537+00', '0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb', 4, 500, NULL, true, 'hooks', 'e', NULL, '{"n": 2, "id": "0ef5dea9-be3a-41cc-9fb5-522bdeaa4ebb"}', NULL);
INSERT INTO realtime.webhook_queues (webhook_id, holder, due_at, gone_at, pending, delivered, failed, dead, expired) VALUES
	(1, NULL, NULL, NULL, 2, 1, 4, 1, 0);
INSERT INTO realtime.webhooks (id, channel, url, description, events, headers, concurrency, ordered, envelope, client_messages, secret, old_secret, old_secret_until, after_seq, paused, resumed_at, created_at) OVERRIDING SYSTEM VALUE VALUES
	(1, 'hooks', 'http://127.0.0.1:55412/down', NULL, '{}', '{"x-team": "billing"}', 16, true, false, false, 'whsec_YSBmaXh0dXJlIGEgZml4dHVyZSBhIGZpeHR1cmUg', NULL, NULL, 1, true, '-infinity', '2027-01-02 16:49:12.687975+00');
SELECT pg_catalog.setval('realtime.message_seq', 6, true);
SELECT pg_catalog.setval('realtime.webhooks_id_seq', 1, true);
