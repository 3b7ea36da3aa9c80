-- Whether an order counts towards revenue. The variable is set in dkops.yaml.
CREATE FUNCTION is_sale(status STRING, is_deleted BOOLEAN) RETURNS BOOLEAN
RETURN NOT is_deleted AND status NOT IN (:unsold_statuses)
