-- Reading and changing the index: one sorted set, in byte order, that records every request under a prefix.
--
-- Provides: `declared`; members: `lane_of`, `beneath`, `bounds`, `expiry_of`;
--   searches: `read`, `first`, `final`, `count`, `each`, `has_wide_claims`, `has_emptied`;
--   changes: `requests`, `load`, `save`, `erase`, `add_pin`, `remove_pin`, `close_index`.

local declared = {}
for at = 2, #KEYS do declared[KEYS[at]] = true end

local is_empty, had_one_request = not header, not (top[3] and top[3]:byte() == first_expiry:byte())
-- By token: the requests that this call has read, or false.
local requests = {}

local function lane_of(name)
  return 'N' .. encode(name) .. '\0\0'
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
-- It may begin `after` a member.
local function each(prefix, visit, after)
  local member = first(prefix)
  if not member then return nil end
  local result, size = not after and visit(member), BATCH / 2
  member = after or member
  while not result and member do
    size = math.min(size * 2, 1024)
    local page = read('ZRANGEBYLEX', '(' .. member, (select(2, bounds(prefix))), 'LIMIT', '0', size)
    for _, following in ipairs(page) do
      result = visit(following)
      if result then break end
    end
    member = page[size]
  end
  return result or nil
end

-- A `#` member: the expiry and the token.
local function expiry_of(member)
  return tonumber(member:sub(2, DIGITS + 1)), member:sub(DIGITS + 2)
end

local function load(token)
  if requests[token] == nil then
    local member = first('R' .. token)
    requests[token] = member and cmsgpack.unpack(member:sub(RECORD_AT)) or false
    if member then requests[token].stored = member end
  end
  return requests[token] or nil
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

local function add_pin(by_time, by_name)
  if #additions > MOST_AT_ONCE then flush() end
  add(by_time)
  add(by_name)
  latest_expiry = FOREVER
end

local function remove_pin(by_time, by_name)
  if additions[1] or #removals > MOST_AT_ONCE then flush() end
  removals[#removals + 1] = by_time
  removals[#removals + 1] = by_name
  erasures, has_erased_forever = erasures + 1, true
end

-- Stores a request that is new, or was erased before it was changed.
local function save(request)
  if additions[1] then flush() end
  request.stored = 'R' .. request.token .. cmsgpack.pack(request)
  for _, member in ipairs(members_of(request)) do add(member) end
  for _, claim in ipairs(request.claims) do any_wide = claim.wide or any_wide end
  requests[request.token], is_empty, latest_expiry = request, false, math.max(latest_expiry, request.expiry)
end

-- After an erasure: whether the header is all that is left.
local function has_emptied()
  is_empty = is_empty or latest_expiry == 0 and (erasures == 1 and had_one_request or erasures > 1 and read('ZCARD') == 1)
  return is_empty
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
