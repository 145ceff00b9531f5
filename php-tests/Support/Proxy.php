<?php

namespace BatonTests\Support;

/** A TCP proxy in front of a test's own Redis, with faults that can be switched on. */
final class Proxy
{
    public readonly int $port;
    private Process $process;

    public function __construct(Redis $redis)
    {
        [$port, $target] = [$this->port = freePort(), $redis->port];
        $this->process = Process::php(fn () => Proxy::serve($port, $target));
        $this->process->next();
    }

    public function url($query = '')
    {
        return "redis://127.0.0.1:$this->port$query";
    }

    /**
     * Replaces the faults. Patterns match what a client sends.
     * - loseReplyTo: once, passes the command on and then closes the connection
     * - loseCommand: once, closes the connection instead
     * - closeOn: as loseCommand, every time
     * - delay: seconds to hold back each reply
     * - blackHole: passes nothing on, and keeps all connections open
     */
    public function fail(...$faults)
    {
        for ($this->process->tell($faults); $this->process->next() !== 'ok';) {
            continue;
        }
    }

    /** Waits until a fault that happens once has happened. */
    public function awaitFault()
    {
        $this->process->next();
    }

    public static function serve($port, $target)
    {
        $context = stream_context_create(['socket' => ['tcp_nodelay' => true, 'backlog' => 256]]);
        $server = stream_socket_server("tcp://127.0.0.1:$port", context: $context);
        [$links, $faults, $delayed, $none] = [[], [], [], null];
        say();
        while (true) {
            $ready = [STDIN, $server, ...(isset($faults['blackHole']) ? [] : array_column($links, 'from'))];
            $pause = $delayed ? max(0, (int) (($delayed[0]['due'] - now()) * 1e6)) : null;
            stream_select($ready, $none, $none, $delayed ? 0 : null, $pause);
            while ($delayed && $delayed[0]['due'] <= now()) {
                ['to' => $to, 'data' => $data] = array_shift($delayed);
                is_resource($to) && @fwrite($to, $data);
            }
            foreach ($ready as $socket) {
                if ($socket === STDIN) {
                    $faults = hear();
                    say();
                    break;
                } elseif ($socket === $server) {
                    $client = stream_socket_accept($server);
                    if ($redis = @stream_socket_client("tcp://127.0.0.1:$target", context: $context)) {
                        $links[(int) $client] = ['from' => $client, 'to' => $redis, 'isReply' => false];
                        $links[(int) $redis] = ['from' => $redis, 'to' => $client, 'isReply' => true];
                    }
                } elseif (($link = $links[(int) $socket] ?? null) && !self::pass($link, $links, $faults, $delayed)) {
                    unset($links[(int) $link['from']], $links[(int) $link['to']]);
                    array_map('fclose', [$link['from'], $link['to']]);
                }
            }
        }
    }

    /** Returns whether the connection stays open. */
    private static function pass($link, &$links, &$faults, &$delayed)
    {
        $data = (string) @stream_socket_recvfrom($link['from'], 1 << 20);
        $matches = fn ($fault) => !$link['isReply'] && isset($faults[$fault]) && preg_match($faults[$fault], $data);
        if ($matches('loseReplyTo')) {
            $links[(int) $link['to']]['isDoomed'] = true;
            unset($faults['loseReplyTo']);
        } elseif ($matches('loseCommand') || isset($link['isDoomed'])) {
            unset($faults['loseCommand']);
            say('fault');
            return false;
        }
        if ($link['isReply'] && $data !== '' && ($delayed || isset($faults['delay']))) {
            $delayed[] = ['due' => now() + ($faults['delay'] ?? 0), 'to' => $link['to'], 'data' => $data];
            return true;
        }
        return $data !== '' && !$matches('closeOn') && @fwrite($link['to'], $data);
    }
}
