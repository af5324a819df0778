-- Records a replica's heartbeat and returns every live replica. See membership.rs.
-- KEYS: the hash of replicas; `pulse`, which exists while any replica sends heartbeats; and
-- `reunion`, which exists during the grace period after an outage.
-- ARGV: the node id, the heartbeat TTL in seconds, whether the replica accepts callers, its sealed
-- address, whether it has sent a heartbeat before, and the grace period in seconds.
local now = tonumber(redis.call('TIME')[1])
redis.call('HSET', KEYS[1], ARGV[1], (now + ARGV[2]) .. ' ' .. ARGV[3] .. ' ' .. ARGV[4])

-- If `pulse` has expired under a running replica, Redis received no heartbeat at all, as when it
-- hangs. Start the grace period.
if ARGV[5] ~= '0' and redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('SET', KEYS[3], 1, 'EX', ARGV[6])
end
redis.call('SET', KEYS[2], 1, 'EX', ARGV[6])

local live_replicas = {}
local entries = redis.call('HGETALL', KEYS[1])
for index = 1, #entries, 2 do
  local expires_at, accepts_callers, address = entries[index + 1]:match('^(%d+) (%d) (.*)$')
  if expires_at and tonumber(expires_at) >= now then
    live_replicas[#live_replicas + 1] = { entries[index], accepts_callers, address }
  else
    redis.call('HDEL', KEYS[1], entries[index])
  end
end
return live_replicas
