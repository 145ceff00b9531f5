-- The members of the index, as docs/redis-format.md describes them.
--
-- Provides: every local below.

local function digits(number)
  return string.format(NUMBER, number)
end

-- Fences and arrivals. The clock carries them over a restart or a flush.
local function next_number()
  last_number = math.max(last_number + 1, now_us)
  return last_number
end

-- A name without two zero bytes in a row, so that those can end it.
local function encode(name)
  return name:find('\0', 1, true) and name:gsub('%z', '\0\1') or name
end

local function wide_lane_of(name)
  return 'W' .. encode(name) .. '\0\0'
end

local function token_of(member)
  return member:sub(TOKEN_AT, MODE_AT - 1)
end

-- A lane's member: HOLDERS or WAITERS, the expiry or the arrival, the token and the mode.
local function parse(member)
  return member:sub(SIDE_AT, SIDE_AT), tonumber(member:sub(SIDE_AT + 1, TOKEN_AT - 1)),
    token_of(member), tonumber(member:sub(MODE_AT))
end

local function members_of(request)
  local token, expiry = request.token, digits(request.expiry)
  local members = { request.stored, '#' .. expiry .. token }
  local place = request.held and HOLDERS .. expiry or WAITERS .. digits(request.arrival)
  for _, claim in ipairs(request.claims) do
    local rest = place .. token .. string.format('%07d', claim.mode)
    members[#members + 1] = 'N' .. encode(claim.name) .. '\0\0' .. rest
    if claim.wide then members[#members + 1] = wide_lane_of(claim.name) .. rest end
  end
  if request.frozen and not request.held then
    members[#members + 1] = 'O' .. request.frozen .. '/' .. token
  end
  return members
end

local function value_for(request, claim)
  return claim.mode == EXCLUSIVE and (request.value or request.token) or index
end

local function expire(key, expiry)
  if expiry < FOREVER then redis_call('PEXPIREAT', key, string.format('%d', expiry)) else redis_call('PERSIST', key) end
end

-- Tells a waiter that it has `news`, or without any that it should ask again. Returns whether the
-- server took the message.
local function notify(waiter, news)
  return type(redis.pcall('PUBLISH', waiter.channel, waiter.token .. digits(waiter.beat) .. (news or ''))) == 'number'
end

-- The second halves of the tokens in these members of a lane, if they are a cohort of the caller's group.
local function own_cohort(holders)
  if not holders[1] then return '' end
  local side, _, token, mode = parse(holders[1])
  if side ~= HOLDERS or mode ~= COHORT or token:sub(1, HALF) ~= own_token:sub(1, HALF) then return '' end
  local ids = {}
  for at, member in ipairs(holders) do ids[at] = member:sub(TOKEN_AT + HALF, MODE_AT - 1) end
  return table.concat(ids)
end

