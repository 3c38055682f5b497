-- The owner's groups when the job was submitted, as little-endian 32-bit ids.
ALTER TABLE job ADD COLUMN owner_groups BLOB;

-- Deaths of the daemon while the job ran: those that a job can cause, and all those since its
-- saved progress last changed.
ALTER TABLE job ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE job ADD COLUMN deaths_without_progress INTEGER NOT NULL DEFAULT 0;
ALTER TABLE job ADD COLUMN progress_at_death INTEGER NOT NULL DEFAULT -1;

CREATE INDEX job_by_end ON job (finished_at);
