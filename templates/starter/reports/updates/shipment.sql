SELECT tenant, seller_id, order_ref, item, :status AS status, amount
  FROM shipments
 WHERE tenant = :tenant AND order_ref = :order
