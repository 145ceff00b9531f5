<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\Alert;
use Baton\Monitor;

/** @internal Sends the extension's alerts to a framework's log. */
final class Alerts
{
    /** @param \Closure(string, string, array<string, mixed>): mixed $log Takes a level, a message and a context. */
    public static function sendTo(\Closure $log): void
    {
        if (!extension_loaded('baton')) {
            return;
        }
        Monitor::onAlert(static function (Alert $alert) use ($log): void {
            $level = in_array($alert->kind, ['lost', 'deadlock', 'dead_holder'], true) ? 'error' : 'warning';
            // The raw name stays out of the context, which loggers paste into the line.
            $context = ['kind' => $alert->kind, 'seconds' => $alert->seconds];
            $log($level, 'Baton: ' . Text::printable($alert->message), $context);
        });
    }
}
