<?php

declare(strict_types=1);

namespace Baton\ThinkPHP\Commands;

use Baton\Locks;
use Baton\Support\Console;
use think\console\Output;

/** @internal */
abstract class Command extends \think\console\Command
{
    protected function console(): Console
    {
        $print = fn (string $text): mixed => $this->output->writeln($text, Output::OUTPUT_RAW);
        return new Console($this->app->make(Locks::class), $print);
    }
}
