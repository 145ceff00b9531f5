-- The index: one sorted set, in byte order, that records every request under a prefix.
-- docs/redis-format.md describes its members.
--
-- Provides: the constants, `now`, `horizon`, `first_expiry`, `last_number` and `next_number`;
--   members: `digits`, `encode`, `lane_of`, `wide_lane_of`, `beneath`, `bounds`, `parse`, `token_of`,
--     `expiry_of`;
--   searches: `read`, `first`, `final`, `count`, `each`, `has_wide_claims`, `has_emptied`;
--   changes: `requests`, `load`, `save`, `erase`, `add_pin`, `remove_pin`, `expire`, `close_index`.

local HEADER = '!1:'
-- The width of a number, and the expiry that never comes.
local DIGITS, FOREVER = 16, 9e15
-- A lane's member ends in its side, a number, a token and a mode. These count back from its end.
local SIDE_AT, TOKEN_AT, MODE_AT = -56, -39, -7
-- How many members one search reads, and how many expired ones one call drops.
local BATCH = 32
local SHARED, EXCLUSIVE = 0, 1
local HOLDERS, WAITERS = 'h', 'w'

-- tostring() would round these numbers.
local function digits(number)
  return string.format('%016d', number)
end

-- Pins sort among the expiries, as ones that never come, so that the index lasts as long as they do.
local PINS = '#' .. digits(FOREVER) .. '~'

local time = redis_call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Numbers go to Redis as strings, which spares it formatting them.
local top = redis_call('ZRANGE', index, '0', '2')
local header, first_expiry = top[1], top[2]
if header and header:sub(1, #HEADER) ~= HEADER then
  return redis.error_reply('BATON its keys have a format that this Baton does not know. Upgrade Baton')
end

local last_number = header and tonumber(header:sub(#HEADER + 1, -DIGITS - 1)) or 0
-- When the index expires.
local horizon = header and tonumber(header:sub(-DIGITS)) or 0
local is_empty, had_one_request = not header, not (top[3] and top[3]:byte() == first_expiry:byte())
-- By token: the requests that this call has read, or false.
local requests = {}

-- Fences and arrivals. The clock carries them over a restart or a flush.
local function next_number()
  last_number = math.max(last_number + 1, now_us)
  return last_number
end

-- A name without two zero bytes in a row, so that those can end it.
local function encode(name)
  return name:find('\0', 1, true) and name:gsub('%z', '\0\1') or name
end

local function lane_of(name)
  return 'N' .. encode(name) .. '\0\0'
end

local function wide_lane_of(name)
  return 'W' .. encode(name) .. '\0\0'
end

local function beneath(name)
  return 'N' .. encode(name) .. ':'
end

-- Changes are sent together, before the next read.
local removals, additions = {}, {}
-- Lua passes at most 8,000 arguments to a command.
local MOST_AT_ONCE = 7000
local latest_expiry, erasures, has_erased_forever = 0, 0, false
-- What `first` has found since the last change.
local firsts = {}

local function flush()
  if not (removals[1] or additions[1]) then return end
  if removals[1] then redis_call('ZREM', index, unpack(removals)) end
  if additions[1] then redis_call('ZADD', index, unpack(additions)) end
  removals, additions, firsts = {}, {}, {}
end

local function read(command, ...)
  flush()
  return redis_call(command, index, ...)
end

-- The range of the members that start with `prefix`.
local function bounds(prefix)
  return '[' .. prefix, '(' .. prefix:sub(1, -2) .. string.char(prefix:byte(-1) + 1)
end

local function first(prefix)
  if is_empty then return nil end
  flush()
  if firsts[prefix] == nil then
    -- A lane's first member is also the first of its side, and if it waits there is no holder.
    local side, of_lane = prefix:sub(-1), firsts[prefix:sub(1, -2)]
    if of_lane and of_lane:sub(SIDE_AT, SIDE_AT) == side then return of_lane end
    if of_lane and side == HOLDERS then return nil end
    local low, high = bounds(prefix)
    firsts[prefix] = redis_call('ZRANGEBYLEX', index, low, high, 'LIMIT', '0', '1')[1] or false
  end
  return firsts[prefix] or nil
end

local any_wide

local function has_wide_claims()
  if any_wide == nil then any_wide = first('W') ~= nil end
  return any_wide
end

local function final(prefix)
  local low, high = bounds(prefix)
  return read('ZREVRANGEBYLEX', high, low, 'LIMIT', '0', '1')[1]
end

local function count(prefix)
  return read('ZLEXCOUNT', bounds(prefix))
end

-- Visits the members that start with `prefix` until `visit` returns something, and returns that.
local function each(prefix, visit)
  local member = first(prefix)
  if not member then return nil end
  local result = visit(member)
  while not result and member do
    local page = read('ZRANGEBYLEX', '(' .. member, (select(2, bounds(prefix))), 'LIMIT', '0', BATCH)
    for _, following in ipairs(page) do
      result = visit(following)
      if result then break end
    end
    member = page[BATCH]
  end
  return result or nil
end

local function token_of(member)
  return member:sub(TOKEN_AT, MODE_AT - 1)
end

-- A lane's member: HOLDERS or WAITERS, the expiry or the arrival, the token and the mode.
local function parse(member)
  return member:sub(SIDE_AT, SIDE_AT), tonumber(member:sub(SIDE_AT + 1, TOKEN_AT - 1)),
    token_of(member), tonumber(member:sub(MODE_AT))
end

-- A `#` member: the expiry and the token.
local function expiry_of(member)
  return tonumber(member:sub(2, DIGITS + 1)), member:sub(DIGITS + 2)
end

local function load(token)
  if requests[token] == nil then
    local member = first('R' .. token)
    requests[token] = member and cmsgpack.unpack(member:sub(#token + 2)) or false
    if member then requests[token].stored = member end
  end
  return requests[token] or nil
end

local function members_of(request)
  local token, expiry = request.token, digits(request.expiry)
  local members = { request.stored, '#' .. expiry .. token }
  local place = request.held and HOLDERS .. expiry or WAITERS .. digits(request.arrival)
  for _, claim in ipairs(request.claims) do
    local rest = place .. token .. string.format('%07d', claim.mode)
    members[#members + 1] = lane_of(claim.name) .. rest
    if claim.wide then members[#members + 1], any_wide = wide_lane_of(claim.name) .. rest, true end
  end
  if request.frozen and not request.held then
    members[#members + 1] = 'O' .. request.frozen .. '/' .. token
  end
  return members
end

local function erase(request)
  if request.stored then
    flush()
    removals, erasures = members_of(request), erasures + 1
    request.stored, has_erased_forever = nil, has_erased_forever or request.expiry == FOREVER
  end
end

local function add(member)
  local size = #additions
  additions[size + 1], additions[size + 2] = '0', member
end

-- A pin is stored twice: by its time, and after `by_name`.
local function add_pin(pin, by_name)
  if #additions > MOST_AT_ONCE then flush() end
  add(PINS .. pin)
  add(by_name .. pin)
  latest_expiry = FOREVER
end

local function remove_pin(pin, by_name)
  if additions[1] or #removals > MOST_AT_ONCE then flush() end
  removals[#removals + 1] = PINS .. pin
  removals[#removals + 1] = by_name .. pin
  erasures, has_erased_forever = erasures + 1, true
end

-- Stores a request that is new, or was erased before it was changed.
local function save(request)
  if additions[1] then flush() end
  request.stored = 'R' .. request.token .. cmsgpack.pack(request)
  for _, member in ipairs(members_of(request)) do add(member) end
  requests[request.token], is_empty, latest_expiry = request, false, math.max(latest_expiry, request.expiry)
end

-- After an erasure: whether the header is all that is left.
local function has_emptied()
  is_empty = is_empty or latest_expiry == 0 and (erasures == 1 and had_one_request or erasures > 1 and read('ZCARD') == 1)
  return is_empty
end

local function expire(key, expiry)
  if expiry < FOREVER then redis_call('PEXPIREAT', key, string.format('%d', expiry)) else redis_call('PERSIST', key) end
end

-- Deletes the index with its last request, unless its numbers are ahead of the clock.
local function close_index()
  if latest_expiry == 0 and erasures == 0 then return end
  if has_emptied() and last_number < now_us then
    return redis_call('DEL', index)
  end
  local earlier_horizon = horizon
  if latest_expiry < FOREVER and (has_erased_forever or is_empty) then
    local latest = final('#')
    horizon, latest_expiry = 0, latest and expiry_of(latest) or math.floor(last_number / 1000) + 1
  end
  horizon = math.max(horizon, latest_expiry)
  local current = HEADER .. digits(last_number) .. digits(horizon)
  if current ~= header then add(current) end
  flush()
  -- Last, or the key could vanish for a moment. While a Cluster moves its slot, it cannot come back.
  if header and current ~= header then redis_call('ZREM', index, header) end
  if horizon ~= earlier_horizon then expire(index, horizon) end
end
