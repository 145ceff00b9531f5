<?php

declare(strict_types=1);

namespace Baton\Laravel\Commands;

use Symfony\Component\Console\Input\ArgvInput;

final class RunCommand extends Command
{
    /** @var string */
    protected $signature = 'baton:run {name} {words* : After two dashes, an Artisan command and its arguments}
        {--timeout= : Seconds to wait for the lock} {--skip : If the lock is busy, do nothing and succeed}';

    /** @var string */
    protected $description = 'Run another command under a lock';

    public function handle(): int
    {
        /** @var non-empty-list<string> $words */
        $words = $this->input->getArgument('words');
        $command = $this->getApplication()?->find($words[0]) ?? throw new \LogicException('It needs Artisan.');
        return $this->console()->run(
            (string) $this->input->getArgument('name'),
            (string) $this->input->getOption('timeout'),
            $this->input->getOption('skip') === true,
            fn (): int => $command->run(new ArgvInput(['artisan', ...$words]), $this->output),
        );
    }
}
