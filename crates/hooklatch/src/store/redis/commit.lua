-- One batch. Commands take many members at once, since each call costs more than its work.

local format = next_argument() == '1' and ARGV[1] or meta[1] or ARGV[1]
local lease, lease_time = next_argument(), tonumber(next_argument())
-- Redis would otherwise format a number again for each member.
local function text(number) return string.format('%d', number) end
local leased_until, now_text = text(now + lease_time), text(now)
local has_written, has_waiting = #KEYS == 3 or format ~= meta[1] or now ~= system + offset, false

-- Calls `command` with all of `list`, in pieces that fit Lua's stack. Returns the replies of reads.
local function call_all(command, key, list)
  if #list <= 2000 then
    return #list > 0 and call(command, key, unpack(list))
  end
  local replies = {}
  for from = 1, #list, 2000 do
    local reply = call(command, key, unpack(list, from, math.min(from + 1999, #list)))
    for at = 1, type(reply) == 'table' and #reply or 0 do
      replies[#replies + 1] = reply[at]
    end
  end
  return replies
end

local function release(keys, token)
  for _, key in ipairs(call('ZRANGE', keys.by_due[RUNNING], 0, -1)) do
    local status = call('HGET', keys.statuses, key)
    local _, held, attempts, lapses, accepted = struct.unpack(STATUS, status)
    if held == token then
      call('HSET', keys.statuses, key, struct.pack(STATUS, WAITING, NO_LEASE, attempts - 1, lapses, accepted) .. status:sub(STATUS_BYTES + 1))
      call('ZREM', keys.by_due[RUNNING], key)
      call('ZADD', keys.by_due[WAITING], now, key)
      call('ZADD', keys.ages, accepted, key)
      has_written, has_waiting = true, true
    end
  end
end

local function set(keys, key, status, from)
  local state, due = tonumber(ARGV[from]), now + ARGV[from + 1]
  local attempts, lapses, reason, head = ARGV[from + 2], ARGV[from + 3], ARGV[from + 4], ARGV[from + 5]
  local was, held, _, _, accepted = struct.unpack(STATUS, status)
  status = struct.pack(STATUS, state, state == RUNNING and held or NO_LEASE, attempts, lapses, accepted)
    .. (reason ~= '' and reason or status:sub(STATUS_BYTES + 1))
  if was ~= state then
    call('ZREM', keys.by_due[was], key)
  end
  call('ZADD', keys.by_due[state], due, key)
  call('HSET', keys.statuses, key, status)
  if state == WAITING then
    call('ZADD', keys.ages, accepted, key)
    has_waiting = true
  end
  if head ~= '' then
    local payload = call('HGET', keys.payloads, key)
    call('HSET', keys.payloads, key, head .. payload:sub(5 + struct.unpack('>I4', payload)))
  end
  return status
end

-- Each update is a key, a fence, and then '' to remove, 'r' to renew, or six arguments to set.
local function update(keys, count)
  local members, starts = {}, {}
  for n = 1, count do
    members[n], starts[n] = ARGV[argument + 1], argument + 2
    argument = argument + (tonumber(ARGV[argument + 3]) and 8 or 3)
  end
  local statuses, changed = call_all('HMGET', keys.statuses, members), {}
  local applied, removed = {}, { [RUNNING] = {}, [DEAD] = {} }
  for n = 1, count do
    local key, from = members[n], starts[n]
    local status = changed[key] or statuses[n]
    if status and status:sub(1, 9) == ARGV[from] then
      applied[n], has_written = 'y', true
      if ARGV[from + 1] == '' then
        local list = removed[status:byte()]
        list[#list + 1] = key
        changed[key] = ''
      elseif ARGV[from + 1] == 'r' then
        call('ZADD', keys.by_due[RUNNING], leased_until, key)
      else
        changed[key] = set(keys, key, status, from + 1)
      end
    else
      applied[n] = status and status ~= '' and 't' or 'g'
    end
  end
  for state = RUNNING, DEAD do
    call_all('ZREM', keys.by_due[state], removed[state])
    call_all('HDEL', keys.statuses, removed[state])
    call_all('HDEL', keys.payloads, removed[state])
  end
  return table.concat(applied), #removed[RUNNING]
end

-- Leases stored events that are due. Returns their rows, and how many new ones may be leased after them.
local function claim(keys, counts, free, claim_bytes, first_state)
  local rows, bytes = {}, 0
  for state = first_state, WAITING, -1 do
    local due = free > 0 and counts[state] > 0
      and call('ZRANGE', keys.by_due[state], '-inf', now_text, 'BYSCORE', 'LIMIT', '0', text(free))
    if due and #due > 0 then
      local old, taken, statuses, leases = call_all('HMGET', keys.statuses, due), {}, {}, {}
      for n, key in ipairs(due) do
        if bytes >= claim_bytes then break end
        local _, _, attempts, lapses, accepted = struct.unpack(STATUS, old[n])
        local status = struct.pack(STATUS, RUNNING, lease, attempts + 1, state == RUNNING and lapses + 1 or lapses, accepted)
          .. old[n]:sub(STATUS_BYTES + 1)
        local payload = call('HGET', keys.payloads, key) or ''
        add_row(rows, key, now + lease_time, status, payload)
        taken[n], statuses[2 * n - 1], statuses[2 * n], leases[2 * n - 1], leases[2 * n] = key, key, status, leased_until, key
        free, bytes, has_written = free - 1, bytes + #payload - 4, true
      end
      if state == WAITING then
        call_all('ZREM', keys.by_due[WAITING], taken)
        call_all('ZREM', keys.ages, taken)
        counts[WAITING], counts[RUNNING] = counts[WAITING] - #taken, counts[RUNNING] + #taken
      end
      call_all('ZADD', keys.by_due[RUNNING], leases)
      call_all('HSET', keys.statuses, statuses)
    end
  end
  return rows, free, claim_bytes - bytes
end

-- Each accept is a key, its retention and its payload.
local function accept(keys, counts, count, free, free_bytes, backlog_limit)
  local members, short, from = {}, {}, argument
  for n = 1, count do
    members[n] = ARGV[from + 3 * n - 2]
    -- A mark is 14 bytes of the key, which Redis fits in 16 where all would take 32. Among a billion
    -- marks, the chance that any two collide is 1 in 10^16.
    short[n] = members[n]:sub(1, 14)
  end
  argument = from + 3 * count
  local expiries, known = call_all('ZMSCORE', keys.marks, short), call_all('HMGET', keys.statuses, members)
  local room = backlog_limit - counts[WAITING] - counts[RUNNING]
  local status, due, by_due = struct.pack(STATUS, RUNNING, lease, 1, 0, now), leased_until, {}
  local admitted, seen, marks, payloads, statuses, running, waiting = {}, {}, {}, {}, {}, by_due, {}
  local code, at, listed, retention, expiry = 'l', 0, 0
  for n = 1, count do
    local key = members[n]
    if seen[key] or known[n] or (expiries[n] and tonumber(expiries[n]) > now) then
      admitted[n] = 'd'
    elseif at >= 2 * room then
      admitted[n] = 'f'
    else
      if code == 'l' and (at == 2 * free or free_bytes <= 0) then
        code, status, due, by_due, listed = 'w', struct.pack(STATUS, WAITING, NO_LEASE, 0, 0, now), now_text, waiting, 0
      end
      if retention ~= ARGV[from + 3 * n - 1] then
        retention = ARGV[from + 3 * n - 1]
        expiry = text(now + retention)
      end
      at, listed, admitted[n], seen[key] = at + 2, listed + 2, code, true
      free_bytes = free_bytes - #ARGV[from + 3 * n] + 4
      marks[at - 1] = expiry; marks[at] = short[n]
      payloads[at - 1] = key; payloads[at] = ARGV[from + 3 * n]
      statuses[at - 1] = key; statuses[at] = status
      by_due[listed - 1] = due; by_due[listed] = key
    end
  end
  call_all('HSET', keys.payloads, payloads)
  call_all('HSET', keys.statuses, statuses)
  call_all('ZADD', keys.by_due[RUNNING], running)
  call_all('ZADD', keys.by_due[WAITING], waiting)
  call_all('ZADD', keys.ages, waiting)
  call_all('ZADD', keys.marks, marks)
  counts[WAITING] = counts[WAITING] + #waiting / 2
  -- A duplicate writes too, so that the WAIT which follows covers its first copy.
  has_written, has_waiting = true, has_waiting or #waiting > 0
  return table.concat(admitted), at > 0
end

-- Removes expired keys, a bounded number at a time and always more than were just added.
local function sweep(keys, added)
  local expired = call('ZCOUNT', keys.marks, '-inf', now_text)
  if expired > 0 then
    call('ZREMRANGEBYRANK', keys.marks, '0', math.min(expired, 1000 + added) - 1)
  end
end

-- Redis does not roll a script back, so the empty batch at connect checks for commands that the ACL denies.
if #KEYS == 3 then
  local needed = {
    { 'HDEL', META, 'x' }, { 'HGET', META, 'x' }, { 'HINCRBY', META, 'x', '1' }, { 'HSET', META, 'x', 'x' },
    { 'XADD', WAKE, '*', 'x', 'x' }, { 'ZADD', META, '0', 'x' }, { 'ZCARD', META },
    { 'ZCOUNT', META, '0', '0' }, { 'ZMSCORE', META, 'x' }, { 'ZRANGE', META, '0', '0' }, { 'ZREM', META, 'x' },
    { 'ZREMRANGEBYRANK', META, '0', '0' },
  }
  for _, command in ipairs(needed) do
    if not redis.acl_check_cmd(unpack(command)) then
      return redis.error_reply('NOPERM this user may not run ' .. command[1])
    end
  end
end

local receipts = {}
for n = 1, (#KEYS - 3) / 7 do
  local keys, name = endpoint_keys(n), next_argument()
  for _ = 1, tonumber(next_argument()) do
    release(keys, next_argument())
  end
  local claims, claim_bytes = tonumber(next_argument()), tonumber(next_argument())
  local first_state, backlog_limit = tonumber(next_argument()), tonumber(next_argument())
  local updates, accepts = tonumber(next_argument()), tonumber(next_argument())
  local applied, done, admitted, has_new = '', 0, '', false
  if updates > 0 then
    applied, done = update(keys, updates)
  end
  local counts = { [WAITING] = call('ZCARD', keys.by_due[WAITING]), [RUNNING] = call('ZCARD', keys.by_due[RUNNING]) }
  local claimed, free, free_bytes = claim(keys, counts, claims, claim_bytes, first_state)
  if accepts > 0 then
    admitted, has_new = accept(keys, counts, accepts, free, free_bytes, backlog_limit)
  end
  -- This field also lists the endpoint.
  if done > 0 or has_new then
    call('HINCRBY', META, 'done:' .. name, text(done))
  end
  sweep(keys, accepts)
  receipts[n] = { applied, admitted, claimed, counts[WAITING] > 0 and first_score(keys.by_due[WAITING]) or -1 }
end

if has_written then
  call('HSET', META, 'format', format, 'partitions', ARGV[2], 'clock', now_text, 'clock_offset', text(now - system))
end
if has_waiting then
  call('XADD', WAKE, 'MAXLEN', '1', '*', 'waiting', '')
end
return { now, receipts }
