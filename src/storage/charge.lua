-- Charges a call to all of its limits or to none. bucket.rs describes the algorithm.
-- Times are in microseconds, by Redis's clock.
-- KEYS: for each limit, its bucket and its sorted set of concurrency permits.
-- ARGV: the call id, the permit TTL in milliseconds, and for each limit the token interval, the
-- capacity, the last `full_at` that the replica knows, and the maximum concurrency (0 for none).
-- Returns the 1-based index of the limit that rejects the call (0 for none), the wait, and the
-- `full_at` of each bucket.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local rejected_index, wait, full_at = 0, 0, {}

local INTERVAL, CAPACITY, KNOWN_FULL_AT, MAX_CONCURRENT = 1, 2, 3, 4

local function get_argument(limit, field)
  return tonumber(ARGV[limit * 4 - 2 + field])
end

for limit = 1, #KEYS / 2 do
  local bucket_key, permits_key = KEYS[limit * 2 - 1], KEYS[limit * 2]
  local capacity = get_argument(limit, CAPACITY)
  local max_concurrent = get_argument(limit, MAX_CONCURRENT)
  local stored_full_at = tonumber(redis.call('GET', bucket_key) or 0)
  full_at[limit] = math.min(math.max(stored_full_at, get_argument(limit, KNOWN_FULL_AT), now), now + capacity)
  local deficit = full_at[limit] + get_argument(limit, INTERVAL) - now - capacity
  if deficit > wait then
    rejected_index, wait = limit, deficit
  end
  if max_concurrent > 0 then
    redis.call('ZREMRANGEBYSCORE', permits_key, 0, now)
    if rejected_index == 0 and redis.call('ZCARD', permits_key) >= max_concurrent then
      rejected_index = limit
    end
  end
end

if rejected_index == 0 then
  for limit = 1, #KEYS / 2 do
    local bucket_key, permits_key = KEYS[limit * 2 - 1], KEYS[limit * 2]
    if get_argument(limit, INTERVAL) > 0 then
      full_at[limit] = full_at[limit] + get_argument(limit, INTERVAL)
      redis.call('SET', bucket_key, full_at[limit], 'PX', math.ceil((full_at[limit] - now) / 1000) + 1000)
    end
    if get_argument(limit, MAX_CONCURRENT) > 0 then
      redis.call('ZADD', permits_key, now + ARGV[2] * 1000, ARGV[1])
      redis.call('PEXPIRE', permits_key, ARGV[2])
    end
  end
end
return { rejected_index, wait, full_at }
