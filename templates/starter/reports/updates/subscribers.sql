SELECT s.tenant, s.id, s.id AS owner, s.email, s.name
  FROM shipments AS p JOIN sellers AS s ON s.tenant = p.tenant AND s.id = p.seller_id
 WHERE p.tenant = :tenant AND p.order_ref = :order
