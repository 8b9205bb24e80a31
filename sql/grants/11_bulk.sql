do $$
begin
  grant execute on function
    realtime._mark_progress, realtime._last_seq_of_transaction, realtime._topics_of_transaction, realtime._signals_of_transaction
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
