<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Claim;
use Baton\Status;

/** @internal The text of the `baton:locks` commands. Print it raw, for a name may look like markup. */
final class Listing
{
    /** @param list<Status> $statuses */
    public static function of(array $statuses): string
    {
        $lines = [];
        foreach ($statuses as $status) {
            $lines[] = Text::quote($status->name);
            foreach (['held' => $status->holders, 'waiting' => $status->waiters] as $state => $claims) {
                foreach ($claims as $claim) {
                    $lines[] = self::line($state, $claim);
                }
            }
        }
        return $lines === [] ? 'No lock is held.' : implode("\n", $lines);
    }

    private static function line(string $state, Claim $claim): string
    {
        $mode = ($claim->mode === 'permit' ? "1 of $claim->permits" : $claim->mode) . ($claim->wide ? ' wide' : '');
        $time = $claim->seconds === null ? '' : sprintf('%.1f s', $claim->seconds);
        $who = $claim->pid === null ? 'another program' : sprintf('pid %d on %s', $claim->pid, $claim->host ?? '?');
        $site = $claim->file === null ? '' : "  $claim->file" . (($claim->line ?? 0) === 0 ? '' : ":$claim->line");
        $lease = $claim->lease === null ? '' : sprintf('  (%.0f s left)', $claim->lease);
        $line = Text::printable(sprintf('  %-7s %9s  %-14s  %s', $state, $time, $mode, $who . $site . $lease));
        return $line . ($claim->blockedBy === null ? '' : '  behind ' . Text::quote($claim->blockedBy));
    }
}
