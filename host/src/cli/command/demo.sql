-- The sample helpdesk. Every value follows from a row's id, and every date from today's,
-- so the same tickets are old and due whenever it is made.
PRAGMA journal_mode = WAL;
BEGIN;

CREATE TABLE ticket (
    id        INTEGER PRIMARY KEY,
    subject   TEXT NOT NULL,
    email     TEXT NOT NULL,
    priority  INTEGER NOT NULL,
    state     TEXT NOT NULL,
    opened_at TIMESTAMP NOT NULL,
    closed_at TIMESTAMP
);
CREATE TABLE comment (
    id         INTEGER PRIMARY KEY,
    ticket_id  INTEGER NOT NULL REFERENCES ticket,
    author     TEXT NOT NULL,
    written_at TIMESTAMP NOT NULL,
    body       TEXT NOT NULL
);
CREATE TABLE asset (id INTEGER PRIMARY KEY, tag TEXT NOT NULL, last_ticket_id INTEGER REFERENCES ticket);
CREATE TABLE refund (id INTEGER PRIMARY KEY, ticket_id INTEGER NOT NULL REFERENCES ticket, cents INTEGER NOT NULL);
CREATE INDEX comment_ticket ON comment (ticket_id);
CREATE INDEX asset_last_ticket ON asset (last_ticket_id);
CREATE INDEX refund_ticket ON refund (ticket_id);

-- One ticket every 14 hours, for eight years.
WITH RECURSIVE
    serial (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM serial WHERE id < 5000),
    draft (id, opened_at, is_open) AS (
        SELECT id, datetime('now', 'start of day', ((id - 5001) * 840 + id * 7919 % 600) || ' minutes'),
               id > 4950 OR id % 331 = 0
        FROM serial
    )
INSERT INTO ticket
SELECT id,
       '["Printer", "Laptop", "VPN", "Mailbox", "Badge reader", "Phone", "Shared drive"]' ->> (id % 7) || ' ' ||
           ('["does not start", "is slow", "asks for a password", "shows an error", "needs an update"]' ->> (id % 5)),
       'customer' || (1 + id * 37 % 800) || '@example.com',
       '[3, 2, 4, 3, 1, 4, 3, 2, 3, 4, 3]' ->> (id % 11),
       iif(is_open, 'open', 'closed'),
       opened_at,
       iif(is_open, NULL, datetime(opened_at, (240 + id * 613 % 4000) || ' minutes'))
FROM draft;

WITH remark (turn, author, body) AS (
    VALUES (0, 'customer', 'It began this morning.'),
           (1, 'agent', 'Please restart it and try again.'),
           (2, 'customer', 'That worked, thank you.')
)
INSERT INTO comment (ticket_id, author, written_at, body)
SELECT id, author, datetime(opened_at, (turn * 70) || ' minutes'), body
FROM ticket JOIN remark ON turn <= id % 3
ORDER BY id, turn;

INSERT INTO asset SELECT id / 25, format('A-%04d', id / 25), id FROM ticket WHERE id % 25 = 0;
INSERT INTO refund (ticket_id, cents) SELECT id, 500 + id % 40 * 100 FROM ticket WHERE id % 400 = 123;

COMMIT;
