-- The commands that act on whoever holds a name. KEYS[2] is its key.

local function value_held(name)
  first_holder(name)
  return current_value({ key = KEYS[2], name = name })
end

-- Ends the holds on `name` that began by the fence `last`, and deletes its key if that leaves none.
local function free(name, value, last)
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
local function for_owner(name, owner, act)
  local has_it = value_held(name) == owner
  if has_it then act() end
  if is_in_doubt then leave_tombstone(own_token, serial) end
  return has_it and 1 or 0
end

function commands.release_key(name, owner)
  return for_owner(name, owner, function() free(name, owner, math.huge) end)
end

function commands.refresh_key(name, owner, ttl)
  return for_owner(name, owner, function()
    local holder, expiry = first_holder(name), expiry_after(tonumber(ttl))
    if not holder then
      expiries[KEYS[2]] = expiry
      return
    end
    holder.pins = pins_keys
    hold(holder, expiry)
  end)
end

-- What `force_release` takes: the key's value, the last fence, and the other keys of the holders.
function commands.find_holders(name)
  local value, others, seen = value_held(name), {}, { [KEYS[2]] = true }
  if not value then return {} end
  each(lane_of(name) .. HOLDERS, function(member)
    for _, claim in ipairs(load(token_of(member)).claims) do
      if not seen[claim.key] then seen[claim.key], others[#others + 1] = true, claim.key end
    end
  end)
  return { type(value) == 'table' and '' or value, last_number, others }
end

function commands.force_release(name, value, last_fence)
  free(name, value, tonumber(last_fence))
  return 1
end

