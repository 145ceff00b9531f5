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

-- The owner may take the lease again, which an earlier copy of the call must not touch.
local function for_owner(act)
  local has_it = value_held() == arguments.owner
  if has_it then act() end
  if is_in_doubt then leave_tombstone(own_token, serial) end
  return has_it and 1 or 0
end

-- Takes the `owner`. Returns whether it had the lease.
function commands.release_key()
  return for_owner(function() free(arguments.owner, math.huge) end)
end

-- Takes the `owner` and a `ttl`. Returns whether it had the lease.
function commands.refresh_key()
  return for_owner(function()
    local holder, expiry = first_holder(name), expiry_after(arguments.ttl)
    if not holder then
      expiries[KEYS[2]] = expiry
      return
    end
    holder.pins = pins_keys
    hold(holder, expiry)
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

