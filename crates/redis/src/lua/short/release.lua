-- `release` by a holder, and `release_key`. After the last holder the front waiter is handed the
-- lock, and with it the waiters of its group. They take and return what the full commands do.

if not is_acquire then
  local holders = 1
  if command == 'release_key' then
    if own_record or not lease or lease.doubted or lease.value ~= arguments.owner then break end
    ended = front
  elseif is_cohort and arguments.was_brief then
    local ids = {}
    for at, member in ipairs(members) do
      if member:sub(SIDE_AT, SIDE_AT) ~= HOLDERS then break end
      holders = at
      if member:sub(TOKEN_AT, MODE_AT - 1) == own_token then
        ended = member
      else
        last_holder, ids[#ids + 1] = member, member:sub(TOKEN_AT + HALF, MODE_AT - 1)
      end
    end
    reply = last_holder and table.concat(ids)
  elseif value == own_token and holder_token == own_token then
    ended = front
  end
  if not ended then break end
  reply = reply or 1

  if not members[2] then
    -- The index goes with its last request, unless its numbers are ahead of the clock.
    if last_number >= now_us then break end
    if is_only_request then
      redis_call('DEL', index, key)
      return { now, reply }
    end
  elseif holders == 1 then
    -- A cohort passes only waiters that have another group and are not fair.
    local group, channels = members[2]:sub(TOKEN_AT, TOKEN_AT + HALF - 1), {}
    local may_share = arguments.was_brief and members[2]:byte(TOKEN_AT + HALF) >= GROUPED
    requests = {}
    for at = 2, may_share and #members or 2 do
      local member = members[at]
      local kind = member:byte(TOKEN_AT + HALF)
      if not member:find(group, TOKEN_AT, true) then
        if kind < GROUPED or kind >= FAIR then break end
      elseif #requests == MOST_MEMBERS or kind >= FAIR and #requests < at - 2 then
        break
      else
        local record = redis_call('ZRANGEBYLEX', index, '[R' .. member:sub(TOKEN_AT, MODE_AT - 1), '(S', 'LIMIT', '0', '1')[1]
        local waiter = cmsgpack.unpack(record:sub(RECORD_AT))
        local claim = waiter.claims[1]
        if waiter.expiry <= now or waiter.channel == '' or waiter.value or waiter.claims[2] then break end
        if claim.mode ~= EXCLUSIVE or claim.wide or claim.key ~= key then break end
        if waiter.doubted or waiter.passes_on or waiter.heard and waiter.heard + WAITER_LIFE <= now then break end
        waiter.stored, requests[#requests + 1], channels[#requests + 1] = record, waiter, waiter.channel
      end
    end
    -- The full command drops a dead waiter at the front.
    local subscribers = requests[1] and redis.pcall('PUBSUB', 'NUMSUB', unpack(channels))
    if not subscribers or subscribers[2] == 0 then break end
    for at = #requests, 2, -1 do
      if subscribers[2 * at] == 0 then table.remove(requests, at) end
    end
    -- One alone is a cohort only if newcomers could join it.
    news = may_share and (requests[2] or not members[3]) and '!~' or '!'
  end
end

