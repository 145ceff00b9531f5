<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Support\Process;
use BatonTests\Torture\Violation;

use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** A connection to a History in a process of its own, which puts all clients' steps in one order. */
final class Store
{
    private $connection;
    private Process $process;

    public function __construct(public readonly string $address)
    {
        $this->connection = stream_socket_client($address);
    }

    /** The server ends with the result. */
    public static function start(): self
    {
        $address = 'unix://' . scratch() . '/store.sock';
        $process = Process::php(fn () => Store::serve($address));
        $process->next();
        $store = new self($address);
        $store->process = $process;
        return $store;
    }

    /** Calls a method of the History. After a violation, every call throws it. */
    public function __call(string $method, array $arguments)
    {
        fwrite($this->connection, json_encode([$method, $arguments]) . "\n");
        $line = fgets($this->connection) ?: throw new \RuntimeException('The store is gone');
        [$violation, $result] = json_decode($line, true);
        return $violation === null ? $result : throw new Violation($violation);
    }

    public static function serve(string $address)
    {
        [$server, $history] = [stream_socket_server($address), new History()];
        [$clients, $sections, $violation, $none] = [[], [], null, null];
        for (say(); $ready = [STDIN, $server, ...$clients];) {
            stream_select($ready, $none, $none, null);
            // What a process sent before it was ended comes before the entry of its successor.
            $enters = fn ($it) => in_array($it, $clients, true)
                && str_starts_with((string) @stream_socket_recvfrom($it, 8, STREAM_PEEK), '["enter"');
            $entering = array_filter($ready, $enters);
            foreach ([...array_diff_key($ready, $entering), ...$entering] as $socket) {
                if ($socket === STDIN) {
                    return;
                } elseif ($socket === $server) {
                    $client = stream_socket_accept($server);
                    $clients[(int) $client] = $client;
                } elseif ($line = @fgets($socket)) {
                    [$method, $arguments] = json_decode($line);
                    $method === 'begin' && $sections[(int) $socket] = $arguments[0];
                    try {
                        $result = $violation ?? $history->$method(...$arguments);
                    } catch (Violation $thrown) {
                        $result = $violation = $thrown->getMessage();
                    }
                    @fwrite($socket, json_encode([$violation, $result]) . "\n");
                } else {
                    $section = $sections[(int) $socket] ?? null;
                    in_array($section, $history->open(), true) && $history->end($section, 'killed');
                    unset($clients[(int) $socket], $sections[(int) $socket]);
                }
            }
        }
    }
}
