-- Runs the command. Returns the server's time and the command's reply, which a late call lacks.

-- Whether the caller has given up, or a later call of its has come first.
local function is_late()
  if now > not_after then return true end
  live(own_token)
  local record = load(own_token)
  if not record then return false end
  -- A tombstone without a serial number refuses all but a call that knows of an earlier one.
  return record.serial and serial <= record.serial or not record.serial and not is_in_doubt
end

-- Defining functions is much of a call's cost, so those of leases.lua and looking.lua wait for their use.
if not commands[command] then define_rarer_commands() end

local reply
if not (not_after and is_late()) then
  reply = commands[command]()
end
admit_waiters()
close_index()
write_keys()
return { now, reply }
