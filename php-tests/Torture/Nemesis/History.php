<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Torture\Violation;

use function BatonTests\Support\now;

/**
 * A store of counters that checks fences, and the record of all that clients did to it. A section enters and reads,
 * writes the value plus one and leaves, and is then told by its lock whether it was held throughout.
 */
final class History
{
    private array $counters = [];
    /** The sections that have entered and have no verdict yet. */
    private array $open = [];
    /** The sections that must be told that their lock was lost, and why. */
    private array $suspicions = [];
    /** For each section whose code has started and that has no verdict yet, the first arguments of its Loss. */
    private array $begun = [];
    private array $losses = [];
    /** As keys: the processes that are being ended, whose locks may be freed as soon as they run no more. */
    private array $doomed = [];
    private array $figures = [
        'sections' => 0, 'updates' => 0, 'overlaps' => 0, 'writes refused for their fence' => 0,
        'LockLostExceptions' => 0, 'holders killed' => 0,
    ];

    /** The first instruction under the lock. If fence() then finds the lock lost, the section never enters. */
    public function begin(string $section, string $name, float $ttl, float $asked, float $entered)
    {
        $this->begun[$section] = func_get_args();
    }

    public function doom(int $pid)
    {
        $this->doomed[$pid] = true;
    }

    /** Returns the counter's value. Of two that overlap, the one with the smaller fence has lost its lock. */
    public function enter(string $section, string $name, int $fence, bool $writes = true): int
    {
        $this->counters[$name] ??= ['value' => 0, 'updates' => 0, 'fence' => 0, 'completed' => 0];
        $counter = &$this->counters[$name];
        foreach ($this->inside($name) as $other => $theirs) {
            if ($writes || $theirs['writes']) {
                $this->figures['overlaps']++;
                $earlier = $fence < $theirs['fence'] ? $section : $other;
                $this->suspicions[$earlier] = "$section entered $name beside $other";
            }
        }
        $fence === $counter['fence'] && throw new Violation("Two holders of $name had the fence $fence");
        if ($fence < $counter['fence']) {
            $this->suspicions[$section] = "$section entered $name with the fence $fence after $counter[fence]";
        }
        $counter['fence'] = max($counter['fence'], $writes ? $fence : 0);
        $this->open[$section] = ['name' => $name, 'fence' => $fence, 'writes' => $writes, 'isInside' => true];
        return $counter['value'];
    }

    /** A writer gives the new value. */
    public function leave(string $section, ?int $value)
    {
        ['name' => $name, 'fence' => $fence, 'writes' => $writes] = $this->open[$section];
        if (isset($this->doomed[(int) $section], $this->suspicions[$section])) {
            throw new Violation("$section ran on after its lock was freed: {$this->suspicions[$section]}");
        }
        $this->open[$section]['isInside'] = false;
        $counter = &$this->counters[$name];
        if ($fence === $counter['fence']) {
            [$counter['value'], $counter['updates']] = [$value, $counter['updates'] + 1];
            $value === $counter['updates'] || throw new Violation("An update of $name was lost by $section");
            $this->figures['updates']++;
        } elseif ($writes) {
            $this->figures['writes refused for their fence']++;
            $this->suspicions[$section] = "the update of $name by $section was refused";
        }
    }

    /** @param 'held'|'lost'|'killed' $verdict */
    public function end(string $section, string $verdict, ?string $message = null)
    {
        $figure = ['held' => 'sections', 'lost' => 'LockLostExceptions', 'killed' => 'holders killed'][$verdict];
        $this->figures[$figure]++;
        $verdict === 'held' && $this->counters[$this->open[$section]['name']]['completed']++;
        $reason = $this->suspicions[$section] ?? null;
        $isExcused = $verdict === 'killed' && isset($this->doomed[(int) $section]);
        if (isset($this->begun[$section]) && !$isExcused && ($reason || $verdict === 'lost')) {
            $this->losses[] = [...$this->begun[$section], now(), implode('; ', array_filter([$reason, $message]))];
        }
        unset($this->begun[$section], $this->open[$section], $this->suspicions[$section]);
        if ($reason && $verdict === 'held') {
            throw new Violation("Unreported overlap: $reason, and no LockLostException said so");
        }
    }

    /** The arguments of each Loss since the last call, for the Judge. */
    public function takeLosses(): array
    {
        return array_splice($this->losses, 0);
    }

    /** The sections that are inside now, on $name or on any. */
    public function inside(?string $name = null): array
    {
        return array_filter($this->open, fn ($it) => $it['isInside'] && $it['name'] === ($name ?? $it['name']));
    }

    /** The sections that await a verdict. */
    public function open(): array
    {
        return array_keys($this->begun);
    }

    /** For each name, how many sections were held throughout. */
    public function completed(): array
    {
        return array_map(fn ($counter) => $counter['completed'], $this->counters);
    }

    public function figures(): array
    {
        return $this->figures;
    }
}
