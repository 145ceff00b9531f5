<?php

declare(strict_types=1);

namespace Baton\Laravel\Commands;

use Baton\Locks;
use Baton\Support\Console;
use Symfony\Component\Console\Output\OutputInterface;

/** @internal */
abstract class Command extends \Illuminate\Console\Command
{
    protected function console(): Console
    {
        /** @var Locks $locks */
        $locks = $this->laravel->make(Locks::class);
        return new Console($locks, $this->print(...));
    }

    protected function print(string $text): void
    {
        $this->output->writeln($text, OutputInterface::OUTPUT_RAW);
    }
}
