-- The commands that act on whoever holds the `name` that each takes. KEYS[2] is its key.
--
-- Provides: more `commands`.

local name = arguments.name

local function value_held()
  first_holder(name)
  return current_value({ key = KEYS[2], name = name })
end

-- Ends the holds on `name` that began by the fence `last`, and deletes its key if that leaves none.
local function free(value, last)
  each(lane_of(name) .. HOLDERS, function(member)
    local holder = load(token_of(member))
    if holder and holder.held and holder.fence <= last then drop(holder) end
  end)
  local current = value_of(KEYS[2])
  if (type(current) == 'table' and '' or current) == value and not first(lane_of(name) .. HOLDERS) then
    delete(KEYS[2])
    freed[#freed + 1] = { name = name }
  end
end

-- The owner's shared lease. The key does not tell, as it has the index's name. Of several it keeps the
-- last to expire, since no call could say which one it means.
local function own_reader()
  if value_held() ~= index then return nil end
  local own = {}
  each(lane_of(name) .. HOLDERS, function(member)
    local holder = load(token_of(member))
    if holder and holder.value == arguments.owner and holder.expiry > now then own[#own + 1] = holder end
  end)
  for at = 1, #own - 1 do drop(own[at]) end
  return own[#own]
end

-- `act` gets the lease if it is shared, and may refuse by returning false.
-- The owner may take the lease again, which an earlier copy of the call must not touch.
local function for_owner(act)
  local reader = own_reader()
  local has_it = reader or value_held() == arguments.owner
  if has_it then has_it = act(reader) ~= false end
  if is_in_doubt then leave_tombstone(own_token, serial) end
  return has_it and 1 or 0
end

-- Takes the `owner`. Returns whether it has the lease.
function commands.has_key()
  return (own_reader() or value_held() == arguments.owner) and 1 or 0
end

-- Takes the `owner`. Returns whether it had the lease.
function commands.release_key()
  return for_owner(function(reader)
    if reader then drop(reader) else free(arguments.owner, math.huge) end
  end)
end

-- Takes the `owner` and a `ttl`. Returns whether it had the lease.
function commands.refresh_key()
  return for_owner(function(reader)
    local holder, expiry = reader or first_holder(name), expiry_after(arguments.ttl)
    if not holder then
      expiries[KEYS[2]] = expiry
      return
    end
    holder.pins = pins_keys
    hold(holder, expiry)
  end)
end

-- Takes the `owner`, a `ttl` and a `mode`. Returns whether its lease has that mode now. It passes the
-- waiters, who would wait for it in either mode.
function commands.convert_key()
  return for_owner(function(reader)
    local holder = reader or first_holder(name)
    if not holder then return false end
    local function other(token) return token ~= holder.token and live(token) end
    local wanted = { claims = { { name = name, mode = arguments.mode } }, arrival = 0 }
    if reader and rules().first_blocker(wanted, rules().passes_all, other) then return false end
    local claim = holder.claims[1]
    erase(holder)
    unpin(holder, claim)
    claim.mode, holder.pinned_until, holder.pins = arguments.mode, nil, pins_keys
    set(claim.key, value_for(holder, claim))
    hold(holder, expiry_after(arguments.ttl))
    freed[#freed + 1] = claim
  end)
end

-- Returns nothing if the name is free. Otherwise the key's value, the last fence, and the other keys
-- of the holders. Of a cohort only the first holds: the others would enter beside whoever came next.
function commands.find_holders()
  local value, others, seen, last = value_held(), {}, { [KEYS[2]] = true }, last_number
  if not value then return {} end
  each(lane_of(name) .. HOLDERS, function(member)
    local holder = load(token_of(member))
    if holder.claims[1].mode == COHORT then last = math.min(last, holder.fence) end
    for _, claim in ipairs(holder.claims) do
      if not seen[claim.key] then seen[claim.key], others[#others + 1] = true, claim.key end
    end
  end)
  return { type(value) == 'table' and '' or value, last, others }
end

-- Takes the `value` and the `last_fence` that `find_holders` returned. Returns 1.
function commands.force_release()
  free(arguments.value, arguments.last_fence)
  return 1
end

