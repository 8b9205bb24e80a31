select realtime._grant_delegated(allowance, role, true) from realtime._delegations();
