<?php

declare(strict_types=1);

namespace Baton\ThinkPHP\Commands;

use think\console\Input;
use think\console\input\Argument;
use think\console\input\Option;
use think\console\Output;

final class RunCommand extends Command
{
    protected function configure(): void
    {
        $this->setName('baton:run')->setDescription('Run another command under a lock');
        $this->addArgument('name', Argument::REQUIRED);
        $this->addArgument('words', Argument::REQUIRED | Argument::IS_ARRAY, 'After --, a command and its arguments');
        $this->addOption('timeout', null, Option::VALUE_REQUIRED, 'Seconds to wait for the lock');
        $this->addOption('skip', null, Option::VALUE_NONE, 'If the lock is busy, do nothing and succeed');
    }

    protected function execute(Input $input, Output $output): int
    {
        $words = $input->getArgument('words');
        $command = $this->getConsole()->find($words[0]);
        return $this->console()->run(
            $input->getArgument('name'),
            $input->getOption('timeout'),
            $input->getOption('skip') === true,
            static fn (): int => $command->run(new Input($words), $output),
        );
    }
}
