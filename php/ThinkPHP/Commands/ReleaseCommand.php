<?php

declare(strict_types=1);

namespace Baton\ThinkPHP\Commands;

use think\console\Input;
use think\console\input\Argument;
use think\console\Output;

final class ReleaseCommand extends Command
{
    protected function configure(): void
    {
        $this->setName('baton:release')->setDescription('Free a stuck lock on Redis');
        $this->addArgument('name', Argument::REQUIRED);
    }

    protected function execute(Input $input, Output $output): int
    {
        return $this->console()->release($input->getArgument('name'));
    }
}
