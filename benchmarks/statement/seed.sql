-- The statement workload: one tenant, N sellers, and six sales each on every day of November 2026.
CREATE TABLE sellers AS
SELECT g AS id, 'acme'::text AS tenant, 'seller' || g || '@example.test' AS email,
       (ARRAY['Zoë Müller', 'Ann Lee', 'Tom & Sons'])[1 + g % 3] || ' ' || g AS name
  FROM generate_series(1, :sellers) g;

CREATE TABLE shipments AS
SELECT s * 1000 + n AS id, s AS seller_id, 'acme'::text AS tenant, 'ORD-' || s || '-' || n AS order_ref,
       (ARRAY['Oak desk lamp', 'Café press <1 l>', 'Wool blanket', 'Linen apron', 'Clay vase'])[1 + (s + n * n) % 5] AS item,
       'delivered'::text AS status, (ARRAY['DHL', 'UPS'])[1 + n % 2] AS carrier,
       CAST((500 + (s * 37 + n * 101) % 9000) / 100.0 AS numeric(10, 2)) AS amount,
       timestamptz '2026-11-01 00:00Z' + n * interval '4 hours' AS updated_at
  FROM generate_series(1, :sellers) s, generate_series(0, 179) n;

ALTER TABLE sellers ADD PRIMARY KEY (tenant, id);
CREATE INDEX ON shipments (tenant, seller_id, updated_at);
ANALYZE;
