-- `acquire`: a grant, a place in the cohort or in the queue, a heartbeat, or the confirmation of a
-- hand-off. It returns what the full command does, and also takes the request's `key`, `value` and `frozen`.

if is_acquire then
  if arguments.key ~= key then break end
  local request, findings = nil, 0
  if own_record then
    request = cmsgpack.unpack(own_record:sub(RECORD_AT))
    if not front or request.ended or request.doubted or request.passes_on or request.expiry <= now or serial <= request.serial then break end
    if request.held and (arguments.leaves_cohort or request.value) then break end
    request.stored = own_record
  else
    -- The full command clears up a little that has expired. More is left to the client's sweeper.
    local expired = first_expiry and tonumber(first_expiry:sub(2, DIGITS + 1)) <= now
      and redis_call('ZLEXCOUNT', index, '[#', '(#' .. string.format(NUMBER, now + 1)) or 0
    if horizon == FOREVER and expired <= BATCH then
      expired = math.max(expired, redis_call('ZLEXCOUNT', index, '[' .. PINS, '(' .. PINS .. string.format(NUMBER, now + 1)))
    end
    if expired > BATCH then findings = { {}, {}, 1 } elseif expired > 0 then break end
    if front and not arguments.may_queue then return { now, { 'busy', findings, lease and key or false, holder_token } } end
    fields = arguments
  end

  -- The holders and the waiters, and the cohort if it is of this request's group.
  local size = front and redis_call('ZLEXCOUNT', index, '[' .. lane, '(' .. lane .. '~') or 0
  if fields and arguments.max_waiters and size > arguments.max_waiters[1] then break end
  local cohort, ahead = members, ''
  if is_cohort and holder_token:sub(1, HALF) == own_token:sub(1, HALF) then
    cohort = redis_call('ZRANGEBYLEX', index, '[' .. lane .. HOLDERS, '(' .. lane .. HOLDERS .. '~')
    if request and request.held then
      -- A member that has gone back to the queue is not passed: those behind it follow.
      local earlier = redis_call(
        'ZRANGEBYLEX', index, '[' .. lane .. WAITERS, '(' .. lane .. WAITERS .. string.format(NUMBER, request.arrival),
        'LIMIT', '0', '64'
      )
      if table.concat(earlier):find(own_token:sub(1, HALF), 1, true) then break end
    end
    local ids = {}
    for _, member in ipairs(cohort) do
      local record = request and request.held
        and redis_call('ZRANGEBYLEX', index, '[R' .. member:sub(TOKEN_AT, MODE_AT - 1), '(S', 'LIMIT', '0', '1')[1]
      if not record or cmsgpack.unpack(record:sub(RECORD_AT)).fence < request.fence then
        ids[#ids + 1] = member:sub(TOKEN_AT + HALF, MODE_AT - 1)
      end
    end
    ahead, last_holder = table.concat(ids), cohort[#cohort]
  end

  local ttl = math.min(arguments.ttl, FOREVER)
  if request then
    request.ttl, request.serial, request.pins = ttl, serial, pins_keys
  else
    local number, arrival = math.max(last_number + 1, now_us), arguments.arrival
    local joins = last_holder and size == #cohort and size < MOST_MEMBERS and not arrival
    local is_held, is_member = joins or not front or nil, joins or not front and arguments.has_company
    request, last_number = {
      token = own_token, ttl = ttl, serial = serial, pins = pins_keys, expiry = now,
      since = arrival and not is_held and math.min(now, math.floor(arrival / 1000)) or now,
      held = is_held, fence = is_held and number, arrival = (is_member or not is_held) and (arrival or number) or nil,
      claims = is_member and { { key = key, name = name, mode = COHORT } } or nil,
    }, number
    if is_held and arguments.value then request.owner = 'lease' end
  end

  requests = { request }
  if request.held then
    local is_member = request.claims and request.claims[1].mode == COHORT
    reply = not (is_member or request.missed_notice or findings ~= 0) and request.fence
      or { 'granted', findings, request.fence, request.missed_notice and 1 or 0, is_member and ahead }
  else
    -- Behind a proxy, the subscription may be on another server.
    local is_subscribed = own_channel ~= '' and redis.pcall('PUBSUB', 'NUMSUB', own_channel)[2] ~= 0
    request.channel, request.beat = is_subscribed and own_channel or '', serial
    request.holds, request.heard = arguments.holds, arguments.life and now
    if is_subscribed and arguments.wants_test then redis.pcall('PUBLISH', own_channel, '') end
    local place = size - 1
    if own_record or arguments.arrival then
      place = redis_call('ZLEXCOUNT', index, '[' .. lane .. WAITERS, '(' .. lane .. WAITERS .. string.format(NUMBER, request.arrival))
    end
    reply = {
      'queued', findings, request.arrival, place, lease and 0 or held_until - now,
      is_subscribed and 1 or 0, lease and key or false, holder_token,
      own_record and redis_call('ZLEXCOUNT', index, '[#', '(#' .. string.format(NUMBER, now + LONGEST_LIFE)) or size, 0,
    }
  end
end

