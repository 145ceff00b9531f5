<?php

namespace BatonTests\Support;

use Baton\Fallback\PlainLock;
use Baton\Lock;
use Baton\TimeoutException;

const PATIENCE = 30.0;

/** In a child process: sends a value to the test. */
function say($value = 'ok')
{
    fwrite(STDOUT, "\n@" . base64_encode(serialize($value)) . "\n");
}

/** In a child process: waits for the test's next value. Ends with the test. */
function hear()
{
    while (($line = @fgets(STDIN)) === false) {
        if (feof(STDIN)) {
            exit;
        }
    }
    return unserialize(base64_decode($line));
}

function now()
{
    return hrtime(true) / 1e9;
}

/** A barrier: returns the first truthy result of $condition. */
function until(callable $condition, $what = 'a condition', $patience = PATIENCE)
{
    for ($end = now() + $patience; !($result = $condition()); usleep(1000)) {
        if (now() > $end) {
            throw new \RuntimeException("Gave up waiting for $what");
        }
    }
    return $result;
}

/** Runs $code as an owner that holds nothing. */
function asStranger(callable $code)
{
    $fiber = new \Fiber($code);
    $fiber->start();
    return $fiber->getReturn();
}

function isFree(Lock $lock)
{
    return asStranger(fn () => $lock->trySynchronized(fn () => true, fn () => false));
}

/** The length of the queue of a busy lock. */
function waiting(Lock $lock)
{
    if ($lock instanceof PlainLock) {
        // It has no queue. Of this process's children, only waiters sleep.
        $isWaiter = fn ($process) => str_contains((string) @file_get_contents("$process/wchan"), 'nanosleep')
            && str_contains((string) @file_get_contents("$process/status"), "PPid:\t" . getmypid() . "\n");
        return count(array_filter(glob('/proc/[0-9]*'), $isWaiter));
    }
    $timeout = asStranger(fn () => thrown(fn () => $lock->synchronized(fn () => null, 0)));
    return $timeout instanceof TimeoutException && preg_match('/(\d+) waiting/', $timeout->getMessage(), $found)
        ? (int) $found[1]
        : 0;
}

function thrown(callable $code)
{
    try {
        $code();
    } catch (\Throwable $thrown) {
        return $thrown;
    }
    return null;
}

/** An increment that loses updates unless it is locked. */
function increment($file, $pause = 0)
{
    $count = (int) @file_get_contents($file);
    $pause && usleep($pause);
    file_put_contents($file, $count + 1);
}

/** A new directory, open to all users, that is removed with the run. */
function scratch()
{
    $directory = (getenv('BATON_SCRATCH') ?: sys_get_temp_dir()) . '/' . bin2hex(random_bytes(5));
    mkdir($directory);
    chmod($directory, 0777);
    return $directory;
}

/** It and its Cluster bus port, 10,000 higher, lie below the range of outgoing connections. */
function freePort()
{
    static $reservations = [];
    // A reservation lasts as long as this process, so that a parallel run never takes the port of a stopped server.
    do {
        $port = random_int(11000, 20999);
        $reservation = @stream_socket_server("unix://\0baton-tests-$port");
        $isFree = $reservation && @stream_socket_server("tcp://127.0.0.1:$port");
    } while (!$isFree);
    $reservations[] = $reservation;
    return $port;
}

function entries($directory)
{
    return count(scandir($directory)) - 2;
}
