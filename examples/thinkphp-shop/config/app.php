<?php

return ['exception_tmpl' => app()->getThinkPath() . 'tpl/think_exception.tpl', 'error_message' => 'Error'];
