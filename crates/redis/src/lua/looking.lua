-- The commands that tell who holds and who waits.
--
-- Provides: more `commands`.

local PAGE = 100

-- Takes `claims`. Returns what a request for them would wait behind: the number of waiters, the TTL of
-- another program's key, the holder's process, by how much the clock has stepped back, and the name that is in the way.
function commands.inspect()
  attach_keys(arguments.claims)
  local request = { claims = arguments.claims, arrival = math.huge }
  local holder, claim = rules().first_blocker(request, rules().passes_all)
  local foreign = not holder and foreign_claim(request)
  claim = claim or foreign or request.claims[1]
  -- A hold that begins in the future, or ends later than it asked for, shows that the clock stepped back.
  local step = holder and math.max(0, holder.since - now, holder.value and 0 or holder.expiry - now - holder.ttl)
  local name = claim.name
  for _, held in ipairs(holder and holder.claims or {}) do
    local outer, inner = held.wide and held or claim, held.wide and claim or held
    if outer.wide and inner.name:sub(1, #outer.name + 1) == outer.name .. ':' then name = held.name end
  end
  return {
    count_waiters(claim.name), foreign and redis_call('PTTL', claim.key) or false,
    holder and process_of(holder) or false, step or 0, name,
  }
end

-- Takes a `section` of the index, a `name`, and the member that the page comes `after`. Returns that
-- member for the next page, and for each claim in this one: the token, the name, the mode, whether it
-- is wide, whether it is held, its fence or arrival, the time left, the process, its arrival, the time since,
-- and whether it is a lease.
function commands.list()
  local section, name, after = arguments.section, arguments.name, arguments.after
  local low, high = bounds(({ all = '#', name = lane_of(name), wide = 'W', beneath = beneath(name) })[section])
  if section == 'all' then high = '(' .. PINS end
  local page = read('ZRANGEBYLEX', after == '' and low or '(' .. after, high, 'LIMIT', 0, PAGE)
  local found = {}
  for _, member in ipairs(page) do
    -- The dead are left for an acquisition to find, which reports them.
    local request = load(section == 'all' and select(2, expiry_of(member)) or token_of(member))
    for _, claim in ipairs(request and is_alive(request) and request.claims or {}) do
      found[#found + 1] = {
        request.token, claim.name, claim.mode, claim.wide and 1 or 0, request.held and 1 or 0,
        request.fence or request.arrival, request.held and request.expiry < FOREVER and request.expiry - now or false,
        process_of(request), request.arrival or 0, request.arrival and math.max(0, now - math.floor(request.arrival / 1000)) or 0,
        request.value and 1 or 0,
      }
    end
  end
  if section == 'name' and after == '' and value_of(KEYS[2]) and not first(lane_of(name) .. HOLDERS) then
    local left = redis_call('PTTL', KEYS[2])
    found[#found + 1] = { '', name, EXCLUSIVE, 0, 1, 0, left >= 0 and left }
  end
  return { page[PAGE] or false, found }
end
