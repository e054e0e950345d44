SELECT tenant, seller_id, id, order_ref, updated_at AS sold_at_utc, item, carrier, amount
  FROM shipments
 WHERE tenant = :tenant AND updated_at >= :start AND updated_at < :end AND status <> 'returned'
 ORDER BY seller_id, updated_at
