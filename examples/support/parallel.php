<?php

declare(strict_types=1);

namespace BatonExamples;

/**
 * Runs work in $count processes, all starting at one moment, and returns their results.
 *
 * @template T
 * @param callable(int): (callable(): T) $prepare Runs in each process, and returns its work.
 * @return list<T>
 */
function inParallel(int $count, callable $prepare): array
{
    [$gate, $opener] = pipe();
    $lines = [];
    for ($number = 0; $number < $count; $number++) {
        [$line, $childsEnd] = pipe();
        $pid = pcntl_fork();
        if ($pid === 0) {
            fclose($opener);
            $work = $prepare($number);
            fwrite($childsEnd, '.');
            fread($gate, 1);
            fwrite($childsEnd, serialize($work()));
            stream_socket_shutdown($childsEnd, STREAM_SHUT_WR);
            // Ending now would take the CPU from those that still work.
            fread($childsEnd, 1);
            exit;
        }
        fclose($childsEnd);
        fread($line, 1);
        $lines[$pid] = $line;
    }
    fclose($opener);
    $answers = array_map(stream_get_contents(...), $lines);
    array_map(static fn (mixed $line): bool => stream_socket_shutdown($line, STREAM_SHUT_WR), $lines);
    $results = [];
    foreach ($answers as $pid => $answer) {
        $status = 0;
        // @mago-expect analysis:mixed-assignment
        pcntl_waitpid($pid, $status);
        $results[] = $answer ? unserialize($answer) : throw new \RuntimeException('A process failed');
    }
    return $results;
}

/** @return array{resource, resource} */
function pipe(): array
{
    $ends = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0) ?: throw new \RuntimeException('No pipe');
    stream_set_timeout($ends[0], 3600);
    stream_set_timeout($ends[1], 3600);
    return [$ends[0], $ends[1]];
}
