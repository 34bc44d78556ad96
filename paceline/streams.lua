-- Every change to a run's keys. Each call is atomic, so no crash can leave a slot between two states.
--
-- A slot is open from its posting until its group is appended to the log. While open it is either queued, lowest
-- `min_version` first, or leased to one replica. Its id begins `min_version:size:`.
local owner, slots, queue, leases, holders, deaths, log, replicas, heartbeats, clock = unpack(KEYS)
local command, lease, caller = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local FIRST = 4 -- of the command's own arguments
local ALONE_AFTER, SET_ASIDE_AFTER = 2, 3 -- deaths of replicas that held the slot
local OUTAGE_SECONDS = 3

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- When nobody at all has been heard, it was Redis that was away, and no replica is to blame.
local silence = now - (redis.call('SET', clock, now, 'GET') or now)
if silence > OUTAGE_SECONDS then
  for _, deadlines in ipairs({leases, heartbeats}) do
    for _, member in ipairs(redis.call('ZRANGE', deadlines, 0, -1)) do
      redis.call('ZINCRBY', deadlines, silence, member)
    end
  end
end

local function enqueue(id)
  redis.call('ZADD', queue, string.match(id, '^[^:]+'), id)
end

local function release(id)
  redis.call('ZREM', leases, id)
  redis.call('HDEL', holders, id)
end

local function close(id, kind, entry)
  redis.call('HDEL', slots, id)
  redis.call('HDEL', deaths, id)
  redis.call('XADD', log, '*', kind, entry)
end

local function holder_died(id)
  release(id)
  if redis.call('HINCRBY', deaths, id, 1) < SET_ASIDE_AFTER then
    enqueue(id)
  else
    close(id, 'tombstone', redis.call('HGET', slots, id))
  end
end

local function expire()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now)) do holder_died(id) end
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', heartbeats, '-inf', now)) do
    redis.call('ZREM', heartbeats, name)
    redis.call('HDEL', replicas, name)
  end
end

local function owned_by(incarnation)
  return redis.call('GET', owner) == incarnation
end

local commands = {}

-- The learner's commands. The caller is its incarnation.

function commands.open()
  local predecessor = ARGV[FIRST]
  -- The caller is already the owner if the reply to its first try was lost.
  if predecessor == '' or not (owned_by(predecessor) or owned_by(caller)) then redis.call('DEL', log, deaths) end
  redis.call('DEL', slots, queue, leases, holders)
  redis.call('SET', owner, caller)
end

function commands.post()
  if not owned_by(caller) then return end
  for i = FIRST, #ARGV, 2 do
    if redis.call('HSETNX', slots, ARGV[i], ARGV[i + 1]) == 1 then enqueue(ARGV[i]) end
  end
  redis.call('PUBLISH', queue, '')
end

function commands.forget()
  if not owned_by(caller) then return end
  for i = FIRST, #ARGV do redis.call('XDEL', log, ARGV[i]) end
end

function commands.survey()
  expire()
  return {redis.call('ZRANGE', queue, 0, -1), redis.call('ZRANGE', leases, 0, -1)}
end

function commands.living()
  expire()
  return redis.call('HVALS', replicas)
end

-- A replica's commands. The caller is its name.

function commands.claim()
  local incarnation, version = ARGV[FIRST], ARGV[FIRST + 1]
  local held, room = tonumber(ARGV[FIRST + 2]), tonumber(ARGV[FIRST + 3])
  local claimed, alone = {}, false
  if not owned_by(incarnation) then return {0, claimed} end
  expire()
  local share = math.ceil(redis.call('HLEN', slots) / math.max(1, redis.call('ZCARD', heartbeats))) - held
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', queue, '-inf', version, 'LIMIT', 0, math.max(0, share))) do
    local suspect = tonumber(redis.call('HGET', deaths, id) or 0) >= ALONE_AFTER
    room = room - tonumber(string.match(id, '^[^:]+:([^:]+)'))
    if alone or ((room < 0 or suspect) and held + #claimed > 0) then break end
    redis.call('ZREM', queue, id)
    redis.call('ZADD', leases, now + lease, id)
    redis.call('HSET', holders, id, caller)
    table.insert(claimed, redis.call('HGET', slots, id))
    alone = suspect
  end
  return {alone and 1 or 0, claimed}
end

function commands.beat()
  local lost = {}
  redis.call('HSET', replicas, caller, ARGV[FIRST])
  redis.call('ZADD', heartbeats, now + lease, caller)
  for i = FIRST + 1, #ARGV do
    if redis.call('HGET', holders, ARGV[i]) == caller then
      redis.call('ZADD', leases, now + lease, ARGV[i])
    else
      table.insert(lost, ARGV[i])
    end
  end
  return lost
end

function commands.append()
  local id = ARGV[FIRST]
  if redis.call('HGET', holders, id) ~= caller then return 0 end
  release(id)
  close(id, 'group', ARGV[FIRST + 1])
  return 1
end

function commands.leave()
  redis.call('ZREM', heartbeats, caller)
  redis.call('HDEL', replicas, caller)
  for _, id in ipairs(redis.call('ZRANGE', leases, 0, -1)) do
    if redis.call('HGET', holders, id) == caller then
      if ARGV[FIRST] == 'crashed' then
        holder_died(id)
      else
        release(id)
        enqueue(id)
      end
    end
  end
  redis.call('PUBLISH', queue, '')
end

return commands[command]()
