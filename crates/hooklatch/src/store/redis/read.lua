-- Counts, listings and single rows.

local operation = next_argument()
local rows = {}

if operation == 'stats' then
  for n = 1, (#KEYS - 3) / 7 do
    local name, keys = next_argument(), endpoint_keys(n)
    rows[n] = {
      name, call('ZCARD', keys.by_due[WAITING]), call('ZCARD', keys.by_due[RUNNING]), call('ZCARD', keys.by_due[DEAD]),
      call('HGET', META, 'done:' .. name) or 0, now - (first_score(keys.ages) or now),
    }
  end
  return rows
end

local keys = endpoint_keys(1)
if operation == 'get' then
  local key = next_argument()
  local status = call('HGET', keys.statuses, key)
  if status then
    local due = tonumber(call('ZSCORE', keys.by_due[status:byte()], key))
    add_row(rows, key, due, status, call('HGET', keys.payloads, key) or '')
  end
  return rows
end

local index = keys.by_due[tonumber(next_argument())]
local after_due, after_key, limit = next_argument(), next_argument(), tonumber(next_argument())

-- Lua's own `<` follows the locale, and a sorted set goes by bytes.
local function is_after(key)
  for at = 1, #after_key do
    if key:byte(at) ~= after_key:byte(at) then
      return key:byte(at) > after_key:byte(at)
    end
  end
  return false
end

-- The rank of the first row after the cursor, by bisection among the rows with its `due`.
local low = call('ZCOUNT', index, '-inf', '(' .. after_due)
local high = low + call('ZCOUNT', index, after_due, after_due)
while low < high do
  local middle = math.floor((low + high) / 2)
  if is_after(call('ZRANGE', index, middle, middle)[1]) then
    high = middle
  else
    low = middle + 1
  end
end

local found = limit > 0 and call('ZRANGE', index, low, low + limit - 1, 'WITHSCORES') or {}
for at = 1, #found, 2 do
  local key = found[at]
  local payload = call('HGET', keys.payloads, key) or ''
  local head = #payload >= 4 and payload:sub(1, 4 + struct.unpack('>I4', payload)) or ''
  add_row(rows, key, tonumber(found[at + 1]), call('HGET', keys.statuses, key), head)
end
return rows
