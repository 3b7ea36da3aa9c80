"""Operations on whole entities, without Dagster: run, check, plan, compare, maintain."""
