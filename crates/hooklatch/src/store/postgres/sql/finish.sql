-- Marks an event as done, inside its handler's transaction. The argument is `Event::lease`.
--
-- It fails, and so rolls the transaction back, unless that lease still holds. The event's row stays
-- locked until the transaction ends, so call it last. A later commit of a worker removes the row.
CREATE FUNCTION finish(event_lease text) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    event_key bytea := decode(split_part(event_lease, '.', 1), 'hex');
    token bigint := ('x' || split_part(event_lease, '.', 2))::bit(64)::bigint;
BEGIN
    UPDATE events SET is_finished = true WHERE key = event_key AND lease = token AND token <> 0 AND NOT is_finished;
    IF NOT FOUND THEN
        RAISE 'hooklatch: this run has lost its lease, or has already finished its event' USING ERRCODE = 'HL004';
    END IF;
    -- Or a crash could undo the writes of an event that its worker then removes.
    PERFORM commit_durably();
END $$;
