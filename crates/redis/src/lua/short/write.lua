-- Writes what a short path has decided, and returns its reply. The members are those of format.lua.

local removals, additions, messages = {}, {}, news and {}
-- The latest expiry in the index, and the key's value and expiry by the lane's last holder.
local latest_expiry, key_value, key_expiry = 0, nil, nil

if ended then
  local token = ended:sub(TOKEN_AT, MODE_AT - 1)
  removals[1], removals[2] = ended, '#' .. ended:sub(SIDE_AT + 1, MODE_AT - 1)
  if horizon == FOREVER then
    removals[3], removals[4] = pin_members(tonumber(ended:sub(SIDE_AT + 1, TOKEN_AT - 1)), key, name, value, token)
  end
  removals[#removals + 1] = lease_record or redis_call('ZRANGEBYLEX', index, '[R' .. token, '(S', 'LIMIT', '0', '1')[1]
  if last_holder and ended > last_holder then
    local last = redis_call('ZRANGEBYLEX', index, '[R' .. last_holder:sub(TOKEN_AT, MODE_AT - 1), '(S', 'LIMIT', '0', '1')[1]
    last = cmsgpack.unpack(last:sub(RECORD_AT))
    key_expiry = last.pinned_until and FOREVER or last.expiry
  end
end

for at = 1, requests and #requests or 0 do
  local request = requests[at]
  local token, frozen = request.token, request.frozen or fields and fields.frozen
  local mode = request.claims and request.claims[1].mode == COHORT and '1000001' or '0000001'
  if request.stored then
    local size, expiry = #removals, string.format(NUMBER, request.expiry)
    local place = request.held and HOLDERS .. expiry or WAITERS .. string.format(NUMBER, request.arrival)
    removals[size + 1], removals[size + 2], removals[size + 3] = request.stored, '#' .. expiry .. token, lane .. place .. token .. mode
    if request.pinned_until then
      removals[size + 4], removals[size + 5] = pin_members(request.pinned_until, key, name, value, token)
    elseif frozen and not request.held then
      removals[size + 4] = 'O' .. frozen .. '/' .. token
    end
    request.stored = nil
  end
  if news then
    last_number = math.max(last_number + 1, now_us)
    request.held, request.fence, request.since = true, last_number, now
    messages[at] = string.format('%s%016d%016d%s', token, request.beat, last_number, news)
    if news == '!' then
      request.arrival = nil
    else
      request.claims[1].mode, mode, news = COHORT, '1000001', news .. token:sub(HALF + 1)
    end
  end

  request.expiry = math.min(now + (request.held and request.ttl or arguments.life or WAITER_LIFE), FOREVER)
  local size, expiry, lasts_until = #additions, string.format(NUMBER, request.expiry), request.expiry
  local member = lane .. (request.held and HOLDERS .. expiry or WAITERS .. string.format(NUMBER, request.arrival)) .. token .. mode
  if request.held then
    key_value = mode == '1000001' and index or fields and fields.value or token
    request.pinned_until = request.pins and lasts_until < FOREVER and lasts_until or nil
    if request.pinned_until then
      additions[size + 1], additions[size + 3] = '0', '0'
      additions[size + 2], additions[size + 4] = pin_members(lasts_until, key, name, key_value, token)
      size, lasts_until = size + 4, FOREVER
    end
    if not last_holder or member > last_holder then last_holder, key_expiry = member, lasts_until end
  elseif frozen then
    additions[size + 1], additions[size + 2], size = '0', 'O' .. frozen .. '/' .. token, size + 2
  end
  local record = cmsgpack.pack(request)
  if fields then
    -- One map of both. Of two entries with one name, the later counts.
    record = '\222\0' .. string.char(record:byte() - 0x80 + fields.field_count) .. ARGV[9] .. record:sub(2)
  end
  additions[size + 1], additions[size + 2] = '0', '#' .. expiry .. token
  additions[size + 3], additions[size + 4] = '0', member
  additions[size + 5], additions[size + 6] = '0', 'R' .. token .. record
  latest_expiry = math.max(latest_expiry, lasts_until)
end

local earlier_horizon, old_header = horizon, header
if news and members[#requests + 2] then
  -- A waiter stays, so the key cannot vanish.
  removals[#removals + 1], old_header = header, nil
end
if removals[1] then
  redis_call('ZREM', index, unpack(removals))
  if not (requests or last_holder) and redis_call('ZCARD', index) == 1 then
    redis_call('DEL', index, key)
    return { now, reply }
  end
  if horizon == FOREVER and latest_expiry < FOREVER then
    local last = redis_call('ZREVRANGEBYLEX', index, '($', '[#', 'LIMIT', '0', '1')[1]
    horizon = last and tonumber(last:sub(2, DIGITS + 1)) or 0
  end
end
-- A second more than is needed, so that the next calls need not move it.
if latest_expiry > horizon then horizon = math.min(latest_expiry + 1000, FOREVER) end
local current = (requests or horizon ~= earlier_horizon) and string.format('!1:%016d%016d', last_number, horizon) or header
if current ~= header then additions[#additions + 1], additions[#additions + 2] = '0', current end
if additions[1] then redis_call('ZADD', index, unpack(additions)) end
-- Last, or the key could vanish for a moment. While a Cluster moves its slot, it cannot come back.
if old_header and current ~= header then redis_call('ZREM', index, header) end
if horizon == FOREVER and earlier_horizon < FOREVER and header then redis_call('PERSIST', index) end
if horizon < FOREVER and horizon ~= earlier_horizon then redis_call('PEXPIREAT', index, string.format('%d', horizon)) end

if key_expiry == FOREVER then
  redis_call('SET', key, key_value or value)
elseif key_expiry and key_value and key_value ~= value then
  redis_call('SET', key, key_value, 'PX', string.format('%d', key_expiry - now))
elseif key_expiry then
  redis_call('PEXPIREAT', key, string.format('%d', key_expiry))
elseif ended and not last_holder then
  redis_call('DEL', key)
end

-- After the writes, which a server may refuse while it takes messages. From the back, since Redis
-- writes first to the client that it was last given something for.
local unheard = news and {}
for at = news and #requests or 0, 1, -1 do
  if type(redis.pcall('PUBLISH', requests[at].channel, messages[at])) ~= 'number' then unheard[#unheard + 1] = requests[at] end
end
if not (unheard and unheard[1]) then return { now, reply } end

-- The hand-off is written. The full script takes it from here.
command, arguments, not_after = 'shorten_grants', { requests = unheard, reply = reply }, nil
top = redis_call('ZRANGE', index, '0', '3')
header, first_expiry = top[1], top[2]
break
