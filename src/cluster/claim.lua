-- Renews a caller's lease and returns the node id of its owner replica. The requesting replica
-- becomes the owner if there is none, or if the owner is draining or its heartbeat has expired.
-- KEYS: those of heartbeat.lua, and the caller's lease.
-- ARGV: the node id of the requesting replica, and the lease TTL in seconds.
local owner = redis.call('GET', KEYS[4]) or ''
local expires_at, accepts_callers = (redis.call('HGET', KEYS[1], owner) or ''):match('^(%d+) (%d) ')
local is_expired = not expires_at or tonumber(expires_at) < tonumber(redis.call('TIME')[1])
-- An expired heartbeat proves nothing during an outage or the grace period after it.
local is_expiry_reliable = redis.call('EXISTS', KEYS[2]) == 1 and redis.call('EXISTS', KEYS[3]) == 0
if owner == '' or accepts_callers == '0' or is_expired and is_expiry_reliable then
  owner = ARGV[1]
end
redis.call('SET', KEYS[4], owner, 'EX', ARGV[2])
return owner
