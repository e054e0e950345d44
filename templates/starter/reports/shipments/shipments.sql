-- Runs for all of a tenant's sellers together. :start and :end are the bounds of the period, or of the window.
SELECT tenant, seller_id, id, order_ref, item, status, amount, updated_at
  FROM shipments
 WHERE tenant = :tenant AND updated_at >= :start AND updated_at < :end
 ORDER BY seller_id, updated_at
