openapi: 3.1.0
info:
  title: pgcast admin API
  version: "1"
  description: >-
    Each operation is one transaction on the SQL package.
    Fields that are left out or null keep their value or their default. An unknown field is refused.
    The credential goes in a header, never in the URL, and there is no CORS. Times are ISO 8601.
    An operation runs as service_role, except on webhooks and the status, where it runs as the node's own login.
    Each change is logged with its route, and without its body.


    Limits: a statement may take 5 seconds, a lock 2 and a request 10, after which the answer is 503. A body may have 3 MB and 64 kB.
    A page of a list has 50 rows, and any more that have the last one's time.
    A page of messages or attempts reads at most 100,000 rows, or the messages that can be read in a second.
    An exact topic and a time range narrow a search by index; a pattern, an event or an id does not.
    A search by time may miss rows that were inserted with a time of their own, or around a jump of the database's clock.
servers:
  - url: /admin/api
security:
  - bearer: []
  - apikey: []

paths:
  /openapi.yaml:
    get:
      summary: This description
      security: []
      responses:
        "200": { description: OpenAPI 3.1, content: { application/yaml: {} } }

  /status:
    get:
      summary: realtime.status, with its intervals in seconds, and the nodes
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }
        default: { $ref: "#/components/responses/Problem" }

  /topics:
    get:
      summary: The ten topics with the most stored messages in the last five minutes
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Topic" } }
        default: { $ref: "#/components/responses/Problem" }

  /duration:
    get:
      summary: How a duration is understood
      parameters:
        - { name: value, in: query, required: true, schema: { $ref: "#/components/schemas/Duration" } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Understood" }
        default: { $ref: "#/components/responses/Problem" }

  /settings:
    get:
      summary: Retention and other settings
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Settings" }
        default: { $ref: "#/components/responses/Problem" }
    patch:
      summary: Change retention
      description: A shorter time deletes what is older, for good.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                expected: { $ref: "#/components/schemas/Expected" }
                retention: { $ref: "#/components/schemas/Duration" }
                webhook_retention: { $ref: "#/components/schemas/Duration" }
                webhook_log_retention: { $ref: "#/components/schemas/Duration" }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Settings" }
        default: { $ref: "#/components/responses/Problem" }

  /policies:
    get:
      summary: The policies on realtime.messages and realtime.channels
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Policy" } }
        default: { $ref: "#/components/responses/Problem" }

  /tables:
    get:
      summary: Tables that are watched, or captured for postgres_changes
      parameters:
        - { name: cursor, in: query, schema: { type: string } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Table" } }
                  next: { $ref: "#/components/schemas/Next" }
        default: { $ref: "#/components/responses/Problem" }

  /tables/{table}:
    parameters:
      - { name: table, in: path, required: true, schema: { type: string, description: "As the list gives it" } }
    patch:
      summary: Pause or resume all that a table sends
      description: Changes that are made during a pause are discarded.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [paused]
              properties:
                paused: { type: boolean }
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

  /messages:
    get:
      summary: Search stored messages, newest first
      parameters:
        - { name: topic, in: query, schema: { type: string, description: "% stands for any run of characters" } }
        - { name: event, in: query, schema: { type: string } }
        - { name: since, in: query, schema: { type: string, format: date-time } }
        - { name: until, in: query, schema: { type: string, description: "Inclusive. A time without seconds covers its minute, and a date its day." } }
        - { name: id, in: query, schema: { type: string, format: uuid } }
        - { name: cursor, in: query, schema: { type: integer } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Found" } }
                  next: { $ref: "#/components/schemas/Next" }
        default: { $ref: "#/components/responses/Problem" }
    post:
      summary: Send with realtime.send
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [topic, event, payload]
              properties:
                topic: { type: string }
                event: { type: string }
                payload: { description: "Any JSON but null" }
                private: { type: boolean, default: true }
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

  /messages/{seq}:
    parameters:
      - { name: seq, in: path, required: true, schema: { type: integer } }
    get:
      summary: A message with its whole payload
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Message" }
        default: { $ref: "#/components/responses/Problem" }

  /attempts:
    get:
      summary: A message's webhook attempts
      parameters:
        - { name: message_id, in: query, required: true, schema: { type: string, format: uuid } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Attempt" } }
        default: { $ref: "#/components/responses/Problem" }

  /channels:
    get:
      summary: Channels, by pattern
      parameters:
        - { name: search, in: query, schema: { type: string, description: "Text that the pattern contains" } }
        - { name: cursor, in: query, schema: { type: string } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Channel" } }
                  next: { $ref: "#/components/schemas/Next" }
        default: { $ref: "#/components/responses/Problem" }
    post:
      summary: Create a channel
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [pattern]
              properties:
                pattern: { type: string }
                description: { type: string }
                enabled: { type: boolean }
                access: { enum: [policies, subscribe, publish] }
                store_client_messages: { type: boolean }
                max_payload_bytes: { type: integer, minimum: 1, maximum: 3000000 }
      responses:
        "201":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Channel" }
        default: { $ref: "#/components/responses/Problem" }

  /channels/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string, format: uuid } }
    patch:
      summary: Change a channel
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                expected: { $ref: "#/components/schemas/Expected" }
                pattern: { type: string }
                description: { type: string }
                enabled: { type: boolean }
                access: { enum: [policies, subscribe, publish] }
                store_client_messages: { type: boolean }
                max_payload_bytes: { type: integer, minimum: 1, maximum: 3000000 }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Channel" }
        default: { $ref: "#/components/responses/Problem" }
    delete:
      summary: Delete a channel
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks:
    get:
      summary: Webhooks
      parameters:
        - { name: cursor, in: query, schema: { type: integer } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Webhook" } }
                  next: { $ref: "#/components/schemas/Next" }
        default: { $ref: "#/components/responses/Problem" }
    post:
      summary: Add a webhook
      description: If the channel and URL have a webhook already, this answers 409 and changes nothing.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [channel, url]
              properties:
                channel: { type: string, description: "A pattern of topics" }
                url: { type: string }
                secret: { type: string }
                events: { type: array, items: { type: string }, description: "Exact names; empty means every event. A name that looks like a list, a pattern or a keyword is refused." }
                headers: { type: object, additionalProperties: { type: string }, description: "All of its headers" }
                concurrency: { type: integer, minimum: 1, maximum: 1000 }
                ordered: { type: boolean }
                envelope: { type: boolean }
                client_messages: { type: boolean }
                retries: { type: [array, "null"], maxItems: 100, items: { type: string }, description: "The pause before each retry, such as 5 minutes; null for the nodes' own" }
                description: { type: string }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  id: { type: integer }
                  secret: { type: string }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    get:
      summary: A webhook
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Webhook" }
        default: { $ref: "#/components/responses/Problem" }
    patch:
      summary: Change a webhook
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                expected: { $ref: "#/components/schemas/Expected" }
                header_changes:
                  type: object
                  additionalProperties: { type: [string, "null"] }
                  description: Sets these headers, removes those that are null, and keeps the others
                url: { type: string }
                events: { type: array, items: { type: string }, description: "Exact names; empty means every event. A name that looks like a list, a pattern or a keyword is refused." }
                headers: { type: object, additionalProperties: { type: string }, description: "All of its headers" }
                concurrency: { type: integer, minimum: 1, maximum: 1000 }
                ordered: { type: boolean }
                envelope: { type: boolean }
                client_messages: { type: boolean }
                retries: { type: [array, "null"], maxItems: 100, items: { type: string }, description: "The pause before each retry, such as 5 minutes; null for the nodes' own" }
                description: { type: string }
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }
    delete:
      summary: Delete a webhook and its backlog
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/pause:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    post:
      summary: Hold its deliveries
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/resume:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    post:
      summary: Go on after a pause or an answer of 410
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/test:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    post:
      summary: Queue a test event
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  message_id: { type: string, format: uuid }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/rotate:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    post:
      summary: Make a new secret
      description: While an earlier rotation's overlap runs, this answers 409 unless end_overlap is true or overlap is 0.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                overlap: { $ref: "#/components/schemas/Duration", default: 24 hours }
                end_overlap: { type: boolean, description: "End the secret that an earlier rotation still keeps" }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  secret: { type: string }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/redeliver:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    post:
      summary: Queue dead letters again, by default all
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                message_id: { type: string, format: uuid }
                since: { type: string, format: date-time }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  queued: { type: integer }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/log:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    get:
      summary: Attempts, newest first
      parameters:
        - { name: cursor, in: query, schema: { type: string, format: date-time } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Attempt" } }
                  next: { $ref: "#/components/schemas/Next" }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/dead-letters:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    get:
      summary: Dead letters, newest first
      parameters:
        - { name: cursor, in: query, schema: { type: string, format: date-time } }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/DeadLetter" } }
                  next: { $ref: "#/components/schemas/Next" }
        default: { $ref: "#/components/responses/Problem" }

  /webhooks/{id}/dead-letters/{message_id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
      - { name: message_id, in: path, required: true, schema: { type: string, format: uuid } }
    get:
      summary: A dead letter's own copy of its message, which outlasts the stored one
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/DeadMessage" }
        default: { $ref: "#/components/responses/Problem" }

  /inspector/roles:
    get:
      summary: The roles that a client can have
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: { type: array, items: { type: string } }
        default: { $ref: "#/components/responses/Problem" }

  /inspector/watch:
    post:
      summary: Join a topic as a client
      description: A line of JSON for each thing that happens, for an hour at most. Empty lines keep the connection alive.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [topic]
              properties:
                topic: { type: string }
                private: { type: boolean, default: true }
                role: { type: string, default: service_role }
                claims: { type: object, description: "The node sets role and exp" }
                presence: { type: boolean }
      responses:
        "200":
          description: Done
          content:
            application/x-ndjson:
              schema: { $ref: "#/components/schemas/Line" }
        default: { $ref: "#/components/responses/Problem" }

  /inspector/socket:
    get:
      summary: Join a topic as a client, over a WebSocket
      description: >-
        Within 10 seconds, send one message: the body of /inspector/watch, with the credential as "key".
        Each message that comes back is a Line. A refusal, of the credential too, is a Line of type ended.
      security: []
      responses:
        "101": { description: Switching protocols }

  /inspector/explain:
    post:
      summary: What pgcast explain finds for a client
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [topic]
              properties:
                topic: { type: string }
                private: { type: boolean, default: true }
                role: { type: string, default: service_role }
                claims: { type: object, description: "The node sets role and exp" }
                write: { type: boolean, description: "Ask about sending, not receiving" }
                presence: { type: boolean, description: "Ask about presence, not broadcasts" }
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Report" }
        default: { $ref: "#/components/responses/Problem" }

  /inspector/send:
    post:
      summary: Send as a client
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [topic, event, payload]
              properties:
                topic: { type: string }
                private: { type: boolean, default: true }
                role: { type: string, default: service_role }
                claims: { type: object, description: "The node sets role and exp" }
                event: { type: string }
                payload: { description: "Any JSON but null" }
      responses:
        "204": { description: Done }
        default: { $ref: "#/components/responses/Problem" }

components:
  securitySchemes:
    bearer: { type: http, scheme: bearer, description: The secret key or a service_role token }
    apikey: { type: apiKey, in: header, name: apikey }
  responses:
    Problem:
      description: 401 or 403 for the credential, 404, 409 for a conflict, 413 or 422 for the input, 503 if it is worth trying again
      content:
        application/json:
          schema:
            type: object
            required: [code, error]
            properties:
              code: { type: string, description: "A SQLSTATE, or a name such as InvalidRequest" }
              error: { type: string }
              hint: { type: string }
              field: { type: string, description: "The input that is at fault, if one is" }
  schemas:
    Next:
      type: [string, integer, "null"]
      description: Pass it as cursor for the next page. Only null means the end; a page before it may be empty.
    Duration:
      type: string
      description: Amounts with their units, such as "1 day 12 hours", or 72:00:00, or ISO 8601. What has two readings, such as 12m, is refused.
    Understood:
      type: object
      properties:
        text: { type: string, description: "As Postgres prints it" }
        seconds: { type: number }
    Expected:
      type: object
      description: Fields as you last read them. If one has changed since, the answer is 409 and nothing is saved.
    Report:
      type: object
      properties:
        ok: { type: boolean }
        findings:
          type: array
          items:
            type: object
            properties:
              code: { type: string }
              level: { enum: [ok, warning, failure] }
              summary: { type: string }
              fix: { type: string }
    SilentNode:
      type: object
      properties:
        id: { type: string, format: uuid }
        host: { type: string }
        version: { type: string }
        started_at: { type: string, format: date-time }
        last_seen: { type: string, format: date-time }
    Status:
      type: object
      properties:
        stored_per_second: { type: number, description: "Messages stored, over the last five seconds" }
        silent_nodes:
          type: array
          items: { $ref: "#/components/schemas/SilentNode" }
          description: Nodes that stopped reporting from 4 seconds to 5 minutes ago, without a clean stop. For 10 seconds they are in nodes too.
        nodes: { type: array, items: { $ref: "#/components/schemas/Node" } }
        sockets: { type: integer }
        lag: { type: [number, "null"] }
        paused: { type: boolean }
        retention: { type: number }
        oldest_message_at: { type: [string, "null"], format: date-time }
        newest_message_at: { type: [string, "null"], format: date-time }
        expired_until: { type: [string, "null"], format: date-time }
        partitions: { type: integer }
        stored_bytes: { type: integer }
        partitions_ahead: { type: boolean }
        retention_overdue: { type: boolean }
        webhook_pending: { type: integer }
        webhook_dead_letters: { type: integer }
        webhook_expired: { type: integer }
        webhooks_disabled: { type: integer }
        webhooks_held: { type: boolean }
        webhook_overdue: { type: number }
        webhook_enqueue_lag: { type: number }
        notify_queue_usage: { type: number }
    Node:
      type: object
      properties:
        id: { type: string, format: uuid }
        host: { type: string }
        version: { type: string }
        bus: { type: string }
        started_at: { type: string, format: date-time }
        last_seen: { type: string, format: date-time }
        sockets: { type: [integer, "null"] }
        messages_per_second: { type: [number, "null"] }
        broadcasts_per_second: { type: [number, "null"] }
        deliveries_per_second: { type: [number, "null"] }
        refusals_per_second: { type: [number, "null"] }
        drops_per_second: { type: [number, "null"] }
        latency_p50_seconds: { type: [number, "null"] }
        latency_p99_seconds: { type: [number, "null"] }
        lag_seconds: { type: [number, "null"] }
    Topic:
      type: object
      properties:
        topic: { type: string }
        private: { type: boolean }
        messages: { type: integer }
        estimated: { type: boolean, description: "The figures come from a sample of the five minutes" }
        per_second: { type: number, description: "Over the last five seconds" }
        bytes: { type: integer, description: "The space that the payloads take, after compression" }
        payload_bytes: { type: [integer, "null"], description: "The size of the newest payload counted, as subscribers get it" }
        last_at: { type: string, format: date-time }
    Settings:
      type: object
      properties:
        retention: { $ref: "#/components/schemas/Duration" }
        webhook_retention: { $ref: "#/components/schemas/Duration" }
        webhook_log_retention: { $ref: "#/components/schemas/Duration" }
        notify: { enum: [auto, always, never] }
        paused: { type: boolean }
    Policy:
      type: object
      properties:
        table: { type: string }
        name: { type: string }
        command: { type: string }
        permissive: { type: boolean }
        roles: { type: array, items: { type: string } }
        using: { type: [string, "null"] }
        with_check: { type: [string, "null"] }
        shipped: { type: boolean }
    Table:
      type: object
      properties:
        table: { type: string }
        kind: { enum: [watch, changes], description: "A table that is both has a row for each. Topic and private are null for changes." }
        topic: { type: [string, "null"] }
        operations: { type: array, items: { type: string } }
        columns: { type: [array, "null"], items: { type: string } }
        condition: { type: [string, "null"] }
        private: { type: [boolean, "null"] }
        paused: { type: boolean, description: "This table's own pause" }
        all_paused: { type: boolean, description: "Whether all sending is paused" }
        problem: { type: [string, "null"], description: "What keeps changes from being sent" }
        notice: { type: [string, "null"], description: "What is amiss, but harmless" }
        name: { type: [string, "null"], description: "The watch's name" }
        live: { type: boolean }
        fix: { type: [string, "null"], description: "The call that makes the triggers again" }
    Found:
      type: object
      properties:
        seq: { type: integer }
        id: { type: string, format: uuid }
        inserted_at: { type: string, format: date-time }
        topic: { type: string }
        event: { type: string }
        private: { type: boolean }
        sender: { type: [string, "null"] }
        preview: { type: string, description: "The first 200 characters of the payload, without the id that send adds; (large) if it is stored in over 16 kB" }
    Message:
      type: object
      properties:
        seq: { type: integer }
        id: { type: string, format: uuid }
        inserted_at: { type: string, format: date-time }
        topic: { type: string }
        event: { type: string }
        private: { type: boolean }
        sender: { type: [string, "null"] }
        extension: { type: string }
        payload: { type: [string, "null"], description: "JSON, as text" }
        binary_payload: { type: [string, "null"], contentEncoding: base64 }
        too_large: { type: boolean, description: "The payload prints to over 3 MB, and is left out" }
    Channel:
      type: object
      properties:
        id: { type: string, format: uuid }
        pattern: { type: string }
        description: { type: [string, "null"] }
        enabled: { type: boolean }
        access: { enum: [policies, subscribe, publish] }
        store_client_messages: { type: boolean }
        max_payload_bytes: { type: integer, minimum: 1, maximum: 3000000 }
        created_at: { type: string, format: date-time }
        updated_at: { type: string, format: date-time }
    Webhook:
      type: object
      properties:
        id: { type: integer }
        channel: { type: string }
        origin: { type: string, description: "The scheme, host and port of the URL" }
        path: { type: string, description: "The rest of the URL, with *** for each part that may be a credential" }
        held: { type: boolean, description: "Whether a node holds all webhooks, because the database looks like a copy" }
        events_problem: { type: [string, "null"], description: "Set if one of events is unlikely to match any message" }
        description: { type: [string, "null"] }
        state: { enum: [active, paused, disabled] }
        events: { type: array, items: { type: string } }
        header_names: { type: array, items: { type: string } }
        concurrency: { type: integer }
        ordered: { type: boolean }
        envelope: { type: boolean }
        client_messages: { type: boolean }
        retries: { type: [array, "null"], items: { type: string } }
        old_secret_until: { type: [string, "null"], format: date-time }
        created_at: { type: string, format: date-time }
        pending: { type: integer }
        dead_letters: { type: integer }
    Attempt:
      type: object
      properties:
        attempted_at: { type: string, format: date-time }
        webhook_id: { type: integer }
        message_id: { type: string, format: uuid }
        topic: { type: string }
        event: { type: string }
        attempt: { type: integer }
        outcome: { enum: [delivered, retry, dead, gone] }
        status: { type: [integer, "null"] }
        duration_ms: { type: number }
        error: { type: [string, "null"] }
        response: { type: [string, "null"] }
    DeadMessage:
      type: object
      properties:
        id: { type: string, format: uuid }
        inserted_at: { type: string, format: date-time }
        topic: { type: string }
        event: { type: string }
        private: { type: boolean }
        sender: { type: [string, "null"] }
        payload: { type: [string, "null"], description: "JSON, as text" }
        binary_payload: { type: [string, "null"], contentEncoding: base64 }
    DeadLetter:
      type: object
      properties:
        webhook_id: { type: integer }
        failed_at: { type: string, format: date-time }
        message_id: { type: string, format: uuid }
        topic: { type: string }
        event: { type: string }
        attempts: { type: integer }
        status: { type: [integer, "null"] }
        error: { type: [string, "null"] }
    Line:
      type: object
      required: [type]
      properties:
        type: { enum: [joined, message, presence, ended] }
        event: { type: string }
        payload: { type: string, description: "JSON as text, or base64; at most 64 kB of it" }
        bytes: { type: integer }
        truncated: { type: boolean }
        binary: { type: boolean }
        stored: { type: boolean }
        id: { type: string }
        sender: { type: string }
        code: { type: string }
        error: { type: string }
