-- One call.

local reply = commands[ARGV[3]](unpack(ARGV, 5, math.min(#ARGV, 15)))
admit_waiters()
close_index()
return reply
