-- What every script starts with.
-- KEYS: meta, wake, absent, and seven for each endpoint. ARGV: format, partitions, and the script's own.

local call = redis.call
local META, WAKE = KEYS[1], KEYS[2]
local WAITING, RUNNING, DEAD = 0, 1, 2
-- A status is the state, the lease (zeros unless running), attempts, lapses and the time accepted.
-- The reason follows.
local STATUS, STATUS_BYTES, NO_LEASE = '>Bc8I4I4d', 25, '\0\0\0\0\0\0\0\0'

local meta = call('HMGET', META, 'format', 'partitions', 'clock', 'clock_offset')
if meta[1] and tonumber(meta[1]) > tonumber(ARGV[1]) then
  return redis.error_reply('FORMAT ' .. meta[1])
elseif meta[2] and meta[2] ~= ARGV[2] then
  return redis.error_reply('LAYOUT this namespace was moved between a cluster and a single primary: use a new one')
end

-- If the server's time was set back, ours carries on from where it was.
local time = call('TIME')
local system = time[1] * 1000 + math.floor(time[2] / 1000)
local offset = tonumber(meta[4]) or 0
local now = math.max(system + offset, tonumber(meta[3]) or 0)

local argument = 2
local function next_argument()
  argument = argument + 1
  return ARGV[argument]
end

-- The keys of the nth endpoint. `by_due` has a sorted set for each state.
local function endpoint_keys(n)
  local at = 7 * n - 4
  return {
    by_due = { [WAITING] = KEYS[at + 1], [RUNNING] = KEYS[at + 2], [DEAD] = KEYS[at + 3] },
    ages = KEYS[at + 4], statuses = KEYS[at + 5], payloads = KEYS[at + 6], marks = KEYS[at + 7],
  }
end

local function first_score(key)
  return tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
end

local function add_row(rows, key, due, status, payload)
  local at = #rows
  rows[at + 1], rows[at + 2], rows[at + 3], rows[at + 4] = key, due, status, payload
end

