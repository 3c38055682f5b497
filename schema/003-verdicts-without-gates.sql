-- What a result would be with no gates and no --strict, so that it can be judged again: its
-- severity, and how many characters at the start of `detail` speak of a gate.
ALTER TABLE result ADD COLUMN own_severity INTEGER;
ALTER TABLE result ADD COLUMN own_detail_at INTEGER NOT NULL DEFAULT 0;
