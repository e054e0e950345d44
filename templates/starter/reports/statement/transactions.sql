-- A refund has a negative amount.
SELECT tenant, seller_id, id, booked_at AS date, order_ref AS order_number, item, type, amount
  FROM transactions
 WHERE tenant = :tenant AND booked_at >= :start AND booked_at < :end
 ORDER BY seller_id, type DESC, booked_at
