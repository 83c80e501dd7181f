CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    company TEXT NOT NULL,
    plan TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'active',
    last_order TEXT NOT NULL,
    updated_at TEXT
);
CREATE TABLE notes (
    id INTEGER PRIMARY KEY,
    customer INTEGER NOT NULL REFERENCES customers ON DELETE CASCADE,
    note TEXT NOT NULL
);

WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 12000)
INSERT INTO customers (company, plan, last_order)
SELECT 'Customer ' || n, iif(n % 400 = 0, 'test', iif(n % 7 = 0, 'business', 'free')), date('2025-01-01', (n % 730) || ' days')
FROM numbers;

INSERT INTO notes (customer, note) SELECT id, 'Asked for an invoice' FROM customers WHERE id % 1200 = 0;
