-- The short paths, for one plain exclusive claim in a lane that has at most one holder or cohort.
-- Defining functions is much of a call's cost, so they come before the full commands and use none.
-- They only read until write.lua, and `break` to the full command wherever it takes the whole rule.
--
-- Takes: `plain`, the claim's name, which has no zero byte. Other calls go without it.
-- Provides to the other short paths: every local below.

local key, name = KEYS[2], arguments.plain
local lane = 'N' .. name .. '\0\0'
local is_acquire = command == 'acquire'
if is_in_doubt or not_after and now > not_after then break end

-- The lane's first members. If the index has only one request, `top` has shown them.
local members, is_only_request = {}, top[3] and top[3]:sub(1, SIDE_AT - 1) == lane
if is_only_request and not is_acquire and top[4]:byte() == RECORD then
  members[1] = top[3]
elseif header then
  is_only_request = false
  local colon = name:find(':', 2, true)
  if colon and redis_call('ZLEXCOUNT', index, '[W', '+') > 0 then
    while colon do
      local wide = 'W' .. name:sub(1, colon - 1) .. '\0\0'
      if redis_call('ZLEXCOUNT', index, '[' .. wide, '(' .. wide .. '~') > 0 then break end
      colon = name:find(':', colon + 1, true)
    end
    if colon then break end
  end
  local most = is_acquire and '1' or arguments.was_brief and '64' or '2'
  members = redis_call('ZRANGEBYLEX', index, '[' .. lane, '(' .. lane .. '~', 'LIMIT', '0', most)
end

-- Of the holder that expires first.
local front, value = members[1], redis.pcall('GET', key)
local holder_token, held_until, is_cohort
if front then
  local mode = tonumber(front:sub(MODE_AT))
  holder_token, held_until = front:sub(TOKEN_AT, MODE_AT - 1), tonumber(front:sub(SIDE_AT + 1, TOKEN_AT - 1))
  is_cohort = mode == COHORT and value == index
  if front:sub(SIDE_AT, SIDE_AT) ~= HOLDERS or held_until <= now or not (is_cohort or mode == EXCLUSIVE) then break end
elseif value then
  break
end

-- A holder whose key does not have its token is a lease, or has lost its key.
local lease, lease_record
if front and not is_cohort and value ~= holder_token then
  lease_record = redis_call('ZRANGEBYLEX', index, '[R' .. holder_token, '(S', 'LIMIT', '0', '1')[1]
  lease = cmsgpack.unpack(lease_record:sub(RECORD_AT))
  if lease.value ~= value or lease.claims[2] then break end
end

-- What a call that could come late finds under its own token.
local own_record = not_after and header and not is_only_request
  and redis_call('ZRANGEBYLEX', index, '[R' .. own_token, '(R' .. own_token .. '\255', 'LIMIT', '0', '1')[1]

-- For write.lua: the `reply`; the `ended` member of the lane; the `requests` to store anew, each
-- `stored` as before if it was, or with the `fields` that the client has packed; and the `last_holder`
-- that stays as it is. With `news`, the requests are waiters that are handed the lock.
local reply, ended, requests, fields, last_holder, news

