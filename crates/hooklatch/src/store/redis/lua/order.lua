-- Who runs next: lanes, turns and entities. `order.rs` explains them.

local PARKED = 2 ^ 53
local EXTRA_LINE_UPS = 256

-- An event that has a tenant or an entity has a scope, in `scopes` under its key: 8 bytes of tenant,
-- 16 of entity and 8 of time, each zeros if absent. Two doubles follow: when its key expires, and
-- its number in the order of arrival.
local SCOPE_BYTES, SCOPE_END, STORED_SCOPE_BYTES = 32, '>dd', 48
local NO_SCOPE = string.rep('\0', SCOPE_BYTES)
local NO_TENANT, NO_ENTITY, NO_TIME = NO_SCOPE:sub(1, 8), NO_SCOPE:sub(1, 16), NO_SCOPE:sub(1, 8)

-- An entity is in the same hash, under 'e' and its id: one of these letters, and the latest time
-- among its events that are done. A member of `parked` is an entity, an arrival and a key.
local FREE, HELD, HAS_PARKED = '-', 'h', 'p'
local UNKNOWN_ENTITY = FREE .. NO_TIME

local NEW, AGAIN = 'n', 'a'

local function is_earlier(time, other)
  local high, low = struct.unpack('>I4I4', time)
  local other_high, other_low = struct.unpack('>I4I4', other)
  return high < other_high or (high == other_high and low < other_low)
end

-- The entities with these ids, by position. Each is read once, and `save_entities` writes it back.
local function load_entities(endpoint, ids, count)
  local entities, fields, loaded = {}, {}, endpoint.loaded
  local first = #loaded
  for n = 1, count do
    local id = ids[n]
    if id and id ~= NO_ENTITY then
      if not loaded[id] then
        loaded[id] = { id = id, field = 'e' .. id, stored = false, hold = FREE, latest = NO_TIME }
        loaded[#loaded + 1] = loaded[id]
        fields[#fields + 1] = loaded[id].field
      end
      entities[n] = loaded[id]
    end
  end
  for n, stored in ipairs(call_all('HMGET', endpoint.scopes, fields) or {}) do
    local entity = loaded[first + n]
    if stored and #stored == #UNKNOWN_ENTITY then
      entity.stored, entity.hold, entity.latest = stored, stored:sub(1, 1), stored:sub(2)
    end
  end
  return entities
end

local function save_entities(endpoint)
  local changed, gone = {}, {}
  for _, entity in ipairs(endpoint.loaded) do
    local value = entity.hold .. entity.latest
    if value == UNKNOWN_ENTITY then
      gone[#gone + 1] = entity.stored and entity.field or nil
    elseif value ~= entity.stored then
      push_pair(changed, entity.field, value)
    end
  end
  call_all('HSET', endpoint.scopes, changed)
  call_all('HDEL', endpoint.scopes, gone)
end

-- The scopes of `keys` and their entities, by position.
local function read_scopes(endpoint, keys)
  if not endpoint.has_scopes or #keys == 0 then
    return {}, {}
  end
  local scopes, ids = call_all('HMGET', endpoint.scopes, keys), {}
  for n, scope in ipairs(scopes) do
    scopes[n] = scope and #scope == STORED_SCOPE_BYTES and scope
    ids[n] = scopes[n] and scope:sub(9, 24)
  end
  return scopes, load_entities(endpoint, ids, #keys)
end

local function is_stale(scope, entity)
  return entity and entity.latest ~= NO_TIME and scope:sub(25, 32) ~= NO_TIME
    and is_earlier(scope:sub(25, 32), entity.latest)
end

-- Whether the event may go ahead. If not, it is parked.
local function take_entity(endpoint, entity, key, scope)
  if not entity then
    return true
  elseif entity.hold == FREE then
    entity.hold = HELD
    return true
  end
  entity.hold = HAS_PARKED
  call('ZADD', endpoint.parked, '0', entity.id .. scope:sub(41) .. key)
  return false
end

local function lane_of(scope, kind)
  return (scope and scope:sub(1, 8) or NO_TENANT) .. kind
end

-- The `due` for an event in each of `lanes`, where false stands for one that is parked.
local function take_turns(endpoint, lanes)
  local distinct, last = {}, {}
  for _, lane in ipairs(lanes) do
    if lane and not last[lane] then
      last[lane] = 0
      distinct[#distinct + 1] = lane
    end
  end
  if #distinct > 0 then
    has_waiting = true
    local front = first_score(endpoint.by_due[WAITING])
    front = front and front < 0 and front or now * 1024 - PARKED
    for n, turn in ipairs(call_all('ZMSCORE', endpoint.lanes, distinct)) do
      last[distinct[n]] = math.max(tonumber(turn) or front, front)
    end
  end
  local dues, saved = {}, {}
  for n, lane in ipairs(lanes) do
    if lane then
      last[lane] = last[lane] + 1
    end
    dues[n] = text(lane and last[lane] or PARKED)
  end
  for _, lane in ipairs(distinct) do
    push_pair(saved, text(last[lane]), lane)
  end
  call_all('ZADD', endpoint.lanes, saved)
  return dues
end

local function line_up(endpoint, keys, lanes)
  local members = {}
  for n, due in ipairs(take_turns(endpoint, lanes)) do
    push_pair(members, due, keys[n])
  end
  call_all('ZADD', endpoint.by_due[WAITING], members)
end

-- Makes rows whose time has come ready, or parks them.
local function line_up_due(endpoint, claim)
  local most = text(claim.events + EXTRA_LINE_UPS)
  local keys = call('ZRANGE', endpoint.by_due[WAITING], '0', now_text, 'BYSCORE', 'LIMIT', '0', most)
  local scopes, entities = read_scopes(endpoint, keys)
  local lanes = {}
  for n, key in ipairs(keys) do
    lanes[n] = take_entity(endpoint, entities[n], key, scopes[n]) and lane_of(scopes[n], AGAIN)
  end
  line_up(endpoint, keys, lanes)
end

-- The key of the oldest event that is parked behind `entity`, which then holds it.
local function unpark(endpoint, entity)
  local from, to = '[' .. entity.id, '[' .. entity.id .. '\255'
  local members = entity.hold == HAS_PARKED and call('ZRANGE', endpoint.parked, from, to, 'BYLEX', 'LIMIT', '0', '2') or {}
  entity.hold = members[2] and HAS_PARKED or members[1] and HELD or FREE
  if members[1] then
    call('ZREM', endpoint.parked, members[1])
    return members[1]:sub(-KEY_BYTES)
  end
end

-- Passes the entities of `keys`, which have stopped running, on to the next in line.
local function hand_over(endpoint, keys, are_done)
  local scopes, entities = read_scopes(endpoint, keys)
  local next_keys, lanes, expiries = {}, {}, { 'GT' }
  for n, scope in ipairs(scopes) do
    local entity = entities[n]
    if entity then
      local time = scope:sub(25, 32)
      if are_done and time ~= NO_TIME then
        entity.latest = (entity.latest == NO_TIME or is_earlier(entity.latest, time)) and time or entity.latest
        push_pair(expiries, text(struct.unpack('>d', scope, SCOPE_BYTES + 1)), entity.id)
      end
      local next_key = unpark(endpoint, entity)
      if next_key then
        next_keys[#next_keys + 1] = next_key
        lanes[#lanes + 1] = lane_of(scope, NEW)
      end
      -- Each call needs the option, so this cannot be left to `call_all`.
      if #expiries > 2000 then
        call('ZADD', endpoint.entities, unpack(expiries))
        expiries = { 'GT' }
      end
    end
  end
  if #expiries > 1 then
    call('ZADD', endpoint.entities, unpack(expiries))
  end
  line_up(endpoint, next_keys, lanes)
end

-- Forgets latest times that have expired, a bounded number at a time.
local function sweep_entities(endpoint, added)
  local ids = call('ZRANGE', endpoint.entities, '-inf', now_text, 'BYSCORE', 'LIMIT', '0', text(1000 + added))
  for _, entity in pairs(load_entities(endpoint, ids, #ids)) do
    entity.latest = NO_TIME
  end
  call_all('ZREM', endpoint.entities, ids)
end

