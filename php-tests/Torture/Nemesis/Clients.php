<?php

namespace BatonTests\Torture\Nemesis;

use Baton\Monitor;
use BatonTests\Support\Build;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Torture\Cohorts;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Violation;

use function BatonTests\Support\now;
use function BatonTests\Support\scratch;

/** The Client processes of one nemesis, on two hosts. */
final class Clients
{
    public const RECOVERY = 60;

    private const COUNT = 6;

    /** By process ID. */
    private array $processes = [];
    private array $tables;
    /** 'hurry', 'crowd', or the TTL to dwell with. */
    private string|float $pace = 'hurry';

    public function __construct(private readonly string $url, private readonly Store $store, private ?Flaw $flaw)
    {
        $this->tables = [scratch() . '/table', scratch() . '/table'];
        $this->startAll();
    }

    /** From here on, short holds with either TTL. Every earlier section has its verdict. */
    public function hurry()
    {
        $this->setPace('hurry');
    }

    /** From here on, long holds with $ttl. Every earlier section has its verdict. */
    public function dwell(float $ttl)
    {
        $this->setPace($ttl);
    }

    /** As dwell(), with processes that have never connected. */
    public function dwellAfresh(float $ttl)
    {
        $this->dismiss();
        $this->pace = $ttl;
        $this->startAll();
    }

    /** One more, until the next dwellAfresh(). */
    public function start(Build $build = Build::Current)
    {
        [$url, $store, $seed, $flaw] = [$this->url, $this->store->address, mt_rand(), $this->flaw];
        $ini = ['baton.table' => ($this->tables = array_reverse($this->tables))[0]];
        $wrapper = [...Process::DEFAULT_ACTIONS, ...$build->wrapper()];
        $client = Process::php(fn () => (new Client($url, $store, $seed, $flaw))->run(), $ini, $wrapper);
        $this->processes[$client->pid] = $client->tell($this->pace);
    }

    /**
     * All want the first name, and so do two released workers, while members of cohorts are killed and paused,
     * some for longer than their TTL. Returns how many were.
     */
    public function harmCohorts(Redis $primary, Judge $judge): int
    {
        $this->setPace('crowd');
        array_map($this->start(...), [Build::Released, Build::Released]);
        foreach ($harms = ['kill', 0.005, 0.02, 'kill', 0.2, 2 * Client::SHORT_TTL, 'kill', 0.015] as $harm) {
            $since = null;
            $member = self::await(function () use ($primary, &$since) {
                $since = now();
                return Cohorts::stopMember($primary, $this->processes);
            }, 'no cohort forms');
            if ($harm === 'kill') {
                $this->replace($member);
                continue;
            }
            usleep((int) ($harm * 1e6));
            $member->signal(Process::CONTINUE);
            $judge->paused([$member->pid], $since, now());
        }
        // A released worker would lose locks to the other faults.
        $this->dismiss();
        $this->pace = 'hurry';
        $this->startAll();
        return count($harms);
    }

    /** Until another has entered beside one of them, which takes their TTL. */
    public function pauseHolders(Judge $judge)
    {
        $overlaps = $this->store->figures()['overlaps'];
        $hasOverlapped = fn () => $this->store->figures()['overlaps'] > $overlaps;
        while (!$hasOverlapped()) {
            [$paused, $since] = [$this->holders(), now()];
            array_map(fn ($holder) => $holder->signal(Process::STOP), $paused);
            // They may have left just before the signal came.
            $haveLeft = fn () => !array_intersect_key($paused, $this->pidsInside());
            self::await(fn () => $hasOverlapped() || $haveLeft(), 'nobody enters after a paused holder');
            array_map(fn ($holder) => $holder->signal(Process::CONTINUE), $paused);
            $judge->paused(array_keys($paused), $since, now());
        }
    }

    public function killHolder()
    {
        $this->replace(current($this->holders()));
    }

    /** With each signal in turn. Their locks must be gone when they are. */
    public function signalHolders()
    {
        foreach ([1, 2, 3, Process::TERM] as $signal) {
            $this->replace($holder = current($this->holders()), $signal);
            $holders = array_merge(...array_column(Monitor::locks($this->url, ''), 'holders'));
            in_array($holder->pid, array_column($holders, 'pid')) && throw new Violation("Signal $signal left a lock");
        }
    }

    /** Returns the name of a long hold, as soon as there is one. With $isNext, one that has yet to begin. */
    public function awaitLongHold(bool $isNext = false): string
    {
        $before = $isNext ? $this->store->inside() : [];
        return self::await(function () use ($before) {
            $holds = array_diff_key($this->store->inside(), $before);
            usleep(10_000);
            return current(array_intersect_key($holds, $this->store->inside()));
        }, 'nobody gets a lock')['name'];
    }

    public function awaitProgress()
    {
        $before = $this->store->completed();
        foreach (Client::NAMES as $name) {
            $moves = fn () => ($this->store->completed()[$name] ?? 0) > ($before[$name] ?? 0) + 5;
            self::await($moves, "nobody gets $name");
        }
        foreach ($this->processes as $client) {
            $client->isRunning() || throw new Violation('A client ended: ' . $client->log());
        }
    }

    public function dismiss()
    {
        array_map(fn ($client) => $client->tell('stop'), $this->processes);
        foreach (array_splice($this->processes, 0) as $client) {
            $client->wait() === 0 || throw new Violation('A client failed: ' . $client->log());
        }
    }

    private function startAll()
    {
        array_map(fn () => $this->start(), range(1, self::COUNT));
    }

    private function replace(Process $client, int $signal = Process::KILL)
    {
        $this->store->doom($client->pid);
        $client->signal($signal)->wait() === -$signal || throw new Violation('A client failed: ' . $client->log());
        unset($this->processes[$client->pid]);
        $this->start();
    }

    private function setPace(string|float $pace)
    {
        array_map(fn ($client) => $client->tell('rest'), $this->processes);
        array_map(fn ($client) => $client->next(), $this->processes);
        array_map(fn ($client) => $client->tell($pace), $this->processes);
        $this->pace = $pace;
    }

    /** Up to two clients that were inside a moment ago. */
    private function holders(): array
    {
        $inside = fn () => array_intersect_key($this->processes, $this->pidsInside());
        return array_slice(self::await($inside, 'nobody gets a lock'), 0, 2, true);
    }

    /** As keys. The name of a section begins with its process ID. */
    private function pidsInside(): array
    {
        return array_flip(array_map('intval', array_keys($this->store->inside())));
    }

    private static function await(\Closure $condition, string $otherwise)
    {
        for ($end = now() + self::RECOVERY; !($result = $condition()); usleep(20_000)) {
            now() < $end || throw new Violation("Stuck: $otherwise");
        }
        return $result;
    }
}
